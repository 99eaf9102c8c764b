//! A pod of another namespace asks each of our ports about a job, while Prometheus scrapes them.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use ncclscope_e2e::scenario::OPERATOR_NAMESPACE;
use ncclscope_e2e::{Image, Prometheus, Run, built, items, metrics_token, tools, wait_for};
use serde_json::{Value, json};

use crate::team::{Team, cluster, scrape_configs, sleeper, spec};

/// Has BusyBox and OpenSSL.
const CLIENT: &str = "example.com/client:local";
const PRODUCT: &str = "example.com/ncclscope:local";
/// In the name of the namespace, of its job and of its profile's variable.
const PRIVATE: &str = "skunkworks";
const PROBE_PORT: &str = "61500";

/// The pod `client`, of a namespace that has a profile and a job of its own.
struct Neighbour(Team);

impl Neighbour {
    fn start() -> Result<Self> {
        let (api, image) = (tools("api")?, Image::running(CLIENT, tools("cluster")?.join("busybox")));
        let image = ["libssl.so.3", "libcrypto.so.3"]
            .iter()
            .fold(image, |image, name| image.with_library(api.with_file_name("lib").join(name), name));
        cluster().load(&image.with_library(api.join("openssl"), "openssl"))?;
        let team = Team::new("neighbour", "restricted", json!({}))?;
        team.pod("client", spec(CLIENT, &["/usr/local/bin/busybox", "sleep", "inf"], json!({})))?;
        Ok(Self(team))
    }

    /// All that comes back, once something does.
    fn send(&self, client: &str, request: &str) -> Result<String> {
        // A server drops its answer to a client that has hung up.
        let script = format!(
            "export PATH=/usr/local/bin LD_LIBRARY_PATH=/usr/local/bin; \
             (busybox cat; busybox sleep 1) | {client} | busybox strings"
        );
        wait_for(client, || {
            let mut exec = self.0.kubectl(&["exec", "--stdin", "client", "--container=main", "--"]);
            let answer = exec.args(["/usr/local/bin/busybox", "sh", "-c", &script]).run_with(request)?;
            ensure!(!answer.is_empty(), "there is no answer");
            Ok(answer)
        })
    }

    fn http(&self, ip: &str, port: &str, route: &str, token: &str) -> Result<String> {
        let request = format!("{route} HTTP/1.0\r\nAuthorization: Bearer {token}\r\n\r\n");
        self.send(&format!("busybox nc {ip} {port}"), &request)
    }

    fn call_webhook(&self, ip: &str, path: &str, pod: &Value) -> Result<String> {
        let review =
            json!({"request": {"uid": "1", "namespace": PRIVATE, "operation": "CREATE", "object": pod}});
        let (review, client) = (review.to_string(), format!("openssl s_client -quiet -connect {ip}:10250"));
        self.send(
            &client,
            &format!("POST {path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{review}", review.len()),
        )
    }
}

fn ip(pod: &Value) -> &str {
    pod["status"]["podIP"].as_str().unwrap_or_default()
}

fn running(team: &Team, name: &str) -> Result<Value> {
    team.when(&format!("pod/{name}"), "it runs", |pod| pod["status"]["phase"] == "Running")
}

#[track_caller]
fn assert_tells_nothing(what: &str, answer: &str, status: &str) {
    println!("{what}: {}", answer.replace('\n', " | "));
    assert!(answer.starts_with(status), "{what}: {answer}");
    assert!([PRIVATE, "ncclscope_", "patch"].iter().all(|word| !answer.contains(word)), "{what}: {answer}");
}

/// As `ncclscope inject` prints it, and kept from the webhook.
fn injected_by_hand() -> Result<Value> {
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "by-hand"}, "spec": sleeper(json!({}))});
    let mut inject = Command::new(built("ncclscope")?);
    let printed =
        inject.args(["inject", "--output=json", "--image", PRODUCT, "-"]).run_with(&pod.to_string())?;
    let mut pod: Value = serde_json::from_str(&printed)?;
    pod["metadata"]["labels"]["ncclscope.dev/inject"] = json!("false");
    Ok(pod)
}

/// A listener, as in a probe's pod, which stays for as long as the test needs it.
fn probe_listener() -> Value {
    let command = ["/usr/local/bin/ncclscope", "probe", "listen", "--for=10m", "--port", PROBE_PORT];
    let mut spec = spec(PRODUCT, &command, json!({}));
    spec["containers"][0]["resources"] = json!({});
    spec
}

#[test]
fn a_pod_of_another_namespace_learns_nothing_from_any_port_while_prometheus_scrapes() -> Result<()> {
    let (kube, neighbour) = (cluster().kube(), Neighbour::start()?);
    let prometheus = Prometheus::start(cluster(), scrape_configs())?;
    let profile = json!({"env": [{"name": "PROJECT", "value": PRIVATE}], "prometheus": {"interval": "2s"}});
    let team = Team::new(PRIVATE, "restricted", profile)?;
    team.pod(PRIVATE, sleeper(json!({})))?;
    team.apply(&injected_by_hand()?)?;
    team.pod("listener", probe_listener())?;
    let [job, by_hand, listener] =
        [running(&team, PRIVATE)?, running(&team, "by-hand")?, running(&team, "listener")?];

    for metric in ["ncclscope_processes", "ncclscope_job_info"] {
        wait_for(metric, || {
            prometheus.query(&format!("{metric}{{job_name='{PRIVATE}'}}"))?.pop().context("none")
        })?;
    }
    let job_token = metrics_token(&job)?;
    let series = Value::from(prometheus.query("{job=~'ncclscope.*'}")?).to_string();
    assert!(!series.contains("token") && !series.contains(job_token), "{series}");

    // What the neighbour has is the token of its own job, which opens its own agent.
    let client = running(&neighbour.0, "client")?;
    let token = metrics_token(&client)?;
    assert!(neighbour.http(ip(&client), "61000", "GET /metrics", token)?.contains("ncclscope_processes"));

    for (name, pod) in [("agent", &job), ("agent that missed the webhook", &by_hand)] {
        for route in ["GET /metrics", &format!("GET /metrics?token={token}"), "POST /v2/observations"] {
            let answer = neighbour.http(ip(pod), "61000", route, token)?;
            assert_tells_nothing(&format!("{name}, {route}"), &answer, "HTTP/1.0 401");
        }
    }
    let answer = neighbour.http(ip(&listener), PROBE_PORT, &format!("GET /{}", "x".repeat(64)), token)?;
    assert_tells_nothing("probe", &answer, "ncclscope");

    let replicas = kube.get(&["pods", "--namespace", OPERATOR_NAMESPACE])?;
    assert_eq!(items(&replicas["items"]).len(), 2);
    let trial = json!({"kind": "Pod", "metadata": {"name": "trial"}, "spec": sleeper(json!({}))});
    let configuration = kube.get(&["mutatingwebhookconfiguration/ncclscope"])?;
    let secret_path =
        configuration["webhooks"][0]["clientConfig"]["service"]["path"].as_str().context("no path")?;
    for replica in items(&replicas["items"]).iter().map(ip) {
        for (path, status) in [
            ("/metrics", "HTTP/1.0 401"),
            ("/v1/targets", "HTTP/1.0 401"),
            ("/v1/targets/all?relayed", "HTTP/1.0 401"),
            ("/healthz", "HTTP/1.0 200"),
            ("/readyz", "HTTP/1.0 200"),
        ] {
            let answer = neighbour.http(replica, "8080", &format!("GET {path}"), token)?;
            assert_tells_nothing(&format!("operator, {path}"), &answer, status);
        }
        for path in ["/v1/inject", &format!("/v1/inject/{token}")] {
            assert_tells_nothing("webhook", &neighbour.call_webhook(replica, path, &trial)?, "HTTP/1.0 403");
        }
        // So it is the path alone that keeps the neighbour out.
        assert!(neighbour.call_webhook(replica, secret_path, &trial)?.contains("JSONPatch"));
    }
    let account = "--as=system:serviceaccount:neighbour:default";
    assert!(kube.get(&["mutatingwebhookconfiguration/ncclscope", account]).is_err());
    Ok(())
}
