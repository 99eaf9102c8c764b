//! What one tenant can learn of another, or do to it.

use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ncclscope_e2e::{Run, Store, free_port, http, metrics_token, tools, wait_for};
use serde_json::{Value, json};

use crate::installation::{Installation, NAME, shared};
use crate::job::Agent;
use crate::provisioning::crd;
use crate::tenant::{Tenant, gaps, gpu_pod, is_injected, worker};

const SECRET: [&str; 4] = ["secret", NAME, "--namespace", NAME];

fn bearer(token: &str) -> String {
    format!("Authorization: Bearer {token}\r\n")
}

/// Returns the whole answer.
#[track_caller]
fn assert_unauthorized(answer: Result<String>) -> String {
    let refusal = answer.unwrap_err().to_string();
    assert!(refusal.starts_with("HTTP/1.0 401"), "{refusal}");
    refusal
}

#[test]
fn an_agent_answers_the_operator_alone_and_only_for_its_own_pod() -> Result<()> {
    let ours = Tenant::with_profile(shared(), "isolated", json!({}))?;
    let theirs = Tenant::with_profile(shared(), "neighbour", json!({}))?;
    let agent = Agent::start(&ours, &worker("llama", "p"))?;
    let is_heard = |status: &_| gaps(status) == ["NcclNotStarted p"];
    ours.status_when("the agent is heard", is_heard)?;

    assert_unauthorized(http(agent.address, "POST /v2/observations", ""));
    let scrape = |pod: &Value| http(agent.address, "GET /metrics", &bearer(metrics_token(pod)?));
    assert!(scrape(&ours.get(&["pod/p"])?)?.contains("ncclscope_processes"));
    assert_unauthorized(scrape(&ours.try_out(&worker("another-job", "q"))?));

    // Its job has the same name, and it claims the same id.
    let mut claimant = worker("llama", "claimant");
    claimant["metadata"]["labels"] = ours.get(&["pod/p"])?["metadata"]["labels"].take();
    assert_unauthorized(scrape(&theirs.create(&claimant, &[])?));
    let ip = agent.address.ip();
    theirs.set_status("pod/claimant", json!({"phase": "Running", "podIP": ip, "podIPs": [{"ip": ip}]}))?;
    theirs.status_when("its pod gets nothing", |status| gaps(status) == ["AgentUnreachable claimant"])?;
    assert!(is_heard(&ours.get(&["ncclprofile/all"])?["status"]));
    Ok(())
}

#[test]
fn a_token_of_the_installers_replaces_the_generated_one_and_needs_no_restart() -> Result<()> {
    let token = tempfile::NamedTempFile::new()?;
    std::fs::write(&token, "first\n")?;
    let flag = format!("--metrics-token-file={}", token.path().to_str().context("an odd path")?);
    let replica = shared().release.spawn(&[&flag])?.ready()?;
    let get = |token: &str| http(replica.address(), "GET /metrics", &bearer(token));
    assert_unauthorized(get(replica.token()?));
    get("first")?;
    std::fs::write(&token, "second")?;
    assert_unauthorized(get("first"));
    get("second").map(drop)
}

#[test]
fn metrics_and_targets_ask_for_a_generated_token_that_is_put_back_and_can_be_replaced() -> Result<()> {
    let installation = Installation::start(&[])?;
    let (leader, standby) =
        (installation.operator.as_ref().context("stopped")?, installation.release.serve()?);
    for replica in [leader, &standby] {
        for path in ["/metrics", "/v1/targets", "/v1/targets/all"] {
            for headers in [String::new(), bearer("wrong"), bearer("")] {
                let refusal = assert_unauthorized(http(replica.address(), &format!("GET {path}"), &headers));
                assert!(refusal.contains("the key `token` of the Secret ncclscope"), "{refusal}");
            }
            wait_for(path, || replica.http(path))?;
        }
        http(replica.address(), "GET /healthz", "")?;
    }

    let generated = leader.token()?;
    installation.patch(&SECRET, &json!({"data": {"token": null}}))?;
    assert_eq!(wait_for("a token", || installation.kube().operator_token(NAME))?, generated);
    installation.patch(&SECRET, &json!({"stringData": {"token": "replaced\n"}}))?;
    wait_for("the new token", || http(standby.address(), "GET /v1/targets", &bearer("replaced")))?;
    assert_unauthorized(leader.http("/metrics"));
    Ok(())
}

#[test]
fn a_pod_monitor_opens_its_jobs_agents_through_a_change_of_key_and_no_secret_is_logged() -> Result<()> {
    let installation = Installation::start(&["--set=log.level=debug"])?;
    installation.kube().apply(&crd("monitoring.coreos.com", "v1", "PodMonitor"))?;
    let tenant = Tenant::with_profile(&installation, "rotation", json!({}))?;
    let older = Agent::start(&tenant, &worker("llama", "older"))?;
    let path = || {
        let mut configuration = installation.kube().get(&["mutatingwebhookconfiguration", NAME])?;
        anyhow::Ok(configuration["webhooks"][0]["clientConfig"]["service"]["path"].take())
    };
    let first_path = path()?;

    let key = Command::new(tools("api")?.join("openssl")).args(["genpkey", "-algorithm", "ed25519"]).run()?;
    let previous = json!({"agents.previous.key": installation.kube().get(&SECRET)?["data"]["agents.key"]});
    installation.patch(&SECRET, &json!({"data": previous, "stringData": {"agents.key": key}}))?;
    wait_for("the webhook's path to change", || {
        assert!(is_injected(&tenant.try_out(&gpu_pod("trial"))?), "a call failed");
        ensure!(path()? != first_path, "it is the same");
        Ok(())
    })?;
    let newer = Agent::start(&tenant, &worker("llama", "newer"))?;
    let pods = [tenant.get(&["pod/older"])?, tenant.get(&["pod/newer"])?];
    let tokens = [metrics_token(&pods[1])?, metrics_token(&pods[0])?];
    assert_ne!(tokens[0], tokens[1]);
    let parameters = wait_for("the monitor to have both tokens", || {
        let parameters =
            tenant.provisioned("podmonitors", 1)?[0]["spec"]["podMetricsEndpoints"][0]["params"].take();
        ensure!(parameters == json!({"token": tokens}), "{parameters}");
        Ok(parameters)
    })?;

    // prometheus-operator copies an endpoint's `params` as they are.
    let targets = json!([{"targets": [older.address, newer.address]}]);
    let job =
        json!({"job_name": "a", "scrape_interval": "1s", "params": parameters, "static_configs": targets});
    let prometheus = Store::prometheus(free_port()?, &json!({"scrape_configs": [job]}))?;
    wait_for("both to be scraped", || {
        ensure!(prometheus.instant("ncclscope_processes", None)?.len() == 2, "not yet");
        Ok(())
    })?;

    let operator = installation.operator.as_ref().context("stopped")?;
    let public = json!([
        operator.log()?,
        operator.http("/metrics")?,
        tenant.get(&["ncclprofiles,events,configmaps"])?,
        format!("{:?}", prometheus.instant("{job='a'}", None)?),
    ]);
    let paths = [first_path, path()?];
    for secret in paths.iter().filter_map(Value::as_str).chain(tokens).chain([operator.token()?]) {
        assert!(!public.to_string().contains(secret), "{public:#}");
    }
    Ok(())
}

#[test]
fn idle_connections_lock_neither_of_the_operators_ports() -> Result<()> {
    let installation = Installation::start(&[])?;
    let tenant = Tenant::with_profile(&installation, "idle", json!({}))?;
    let operator = installation.operator.as_ref().context("stopped")?;
    for address in [operator.address(), operator.webhook_address()] {
        let idle = (0..600).map(|_| TcpStream::connect(address)).collect::<Result<Vec<_>, _>>()?;
        // Shorter than the deadline of a handshake.
        idle[0].set_read_timeout(Some(Duration::from_secs(5)))?;
        assert_eq!(idle[0].peek(&mut [0])?, 0, "the oldest is closed");
        assert!(is_injected(&tenant.try_out(&gpu_pod("p"))?));
        operator.http("/metrics")?;
        http(operator.address(), "GET /readyz", "")?;
    }
    Ok(())
}
