//! What one tenant can learn of another, or do to it.

use anyhow::{Context, Result, ensure};
use ncclscope_e2e::{http, wait_for};
use serde_json::json;

use crate::installation::shared;
use crate::job::Agent;
use crate::tenant::{Tenant, gaps, worker};

#[test]
fn an_agent_answers_the_operator_alone_and_only_for_its_own_pod() -> Result<()> {
    let ours = Tenant::with_profile(shared(), "isolated", json!({}))?;
    let theirs = Tenant::with_profile(shared(), "neighbour", json!({}))?;
    let agent = Agent::start(&ours, &worker("llama", "p"))?;
    let is_heard = |status: &_| gaps(status) == ["NcclNotStarted p"];
    ours.status_when("the agent is heard", is_heard)?;

    let refusal = http(agent.address, "POST /v1/observations", "").unwrap_err().to_string();
    assert!(refusal.starts_with("HTTP/1.0 401"), "{refusal}");
    assert!(http(agent.address, "GET /metrics", "")?.contains("ncclscope_processes"));

    theirs.create(&worker("llama", "claimant"), &[])?;
    let ip = agent.address.ip();
    theirs.set_status("pod/claimant", json!({"phase": "Running", "podIP": ip, "podIPs": [{"ip": ip}]}))?;
    theirs.status_when("its pod gets nothing", |status| gaps(status) == ["AgentUnreachable claimant"])?;
    assert!(is_heard(&ours.get(&["ncclprofile/all"])?["status"]));
    Ok(())
}

#[test]
fn with_a_token_metrics_and_targets_are_for_its_bearer_and_probes_for_anyone() -> Result<()> {
    let token = tempfile::NamedTempFile::new()?;
    std::fs::write(&token, "first\n")?;
    let flag = format!("--metrics-token-file={}", token.path().to_str().context("an odd path")?);
    let replica = shared().release.spawn(&[&flag])?.ready()?;
    let get = |path: &str, token: &str| {
        http(replica.address(), &format!("GET {path}"), &format!("Authorization: Bearer {token}\r\n"))
    };
    for path in ["/metrics", "/v1/targets", "/v1/targets/all"] {
        for refusal in [replica.http(path), get(path, "wrong")] {
            ensure!(refusal.unwrap_err().to_string().starts_with("HTTP/1.0 401"), "{path}");
        }
        wait_for(path, || get(path, "first"))?;
    }
    std::fs::write(&token, "second")?;
    assert!(get("/metrics", "first").is_err() && get("/metrics", "second").is_ok());
    replica.http("/healthz").map(drop)
}
