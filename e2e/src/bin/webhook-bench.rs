//! Times the webhook during a burst of pods, and fails if the 99th percentile is over 5 ms.
//!
//! The operator runs beside a real API server, but is called directly, so that the time is the webhook's own.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ncclscope_e2e::{ApiServer, Kube, Release, Run, wait_for};
use serde_json::{Value, json};
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

const PODS: u32 = 1000;
const CONNECTIONS: u32 = 16;
/// All in one second. A Job's controller makes 20 a second.
const BETWEEN_PODS: Duration = Duration::from_millis(1);
const GOAL: Duration = Duration::from_millis(5);

/// A namespace with all that the webhook has to weigh.
const SURROUNDINGS: &str = "---
{apiVersion: ncclscope.dev/v1alpha1, kind: NcclProfile, metadata: {name: all}, spec: {env: [{name: NCCL_DEBUG, value: WARN}]}}
---
{apiVersion: v1, kind: LimitRange, metadata: {name: it}, spec: {limits: [{type: Container, max: {cpu: 128}}]}}
---
{apiVersion: v1, kind: ResourceQuota, metadata: {name: it}, spec: {hard: {requests.cpu: 1M}}}";

fn main() -> Result<()> {
    let server = ApiServer::start()?;
    let kube = server.kube();
    let release = Release::install(kube, "ncclscope", &[])?;
    let _operator = release.serve()?;
    let request = request(kube)?;
    kube.apply(SURROUNDINGS)?;
    let quota = json!({"status": {"hard": {"requests.cpu": "1M"}, "used": {"requests.cpu": "0"}}});
    kube.patch(&["resourcequota/it", "--subresource=status"], &quota)?;
    kube.kubectl(&["wait", "ncclprofile/all", "--for=condition=Ready", "--timeout=2m"]).run()?;

    let webhook = Webhook::of(kube)?;
    wait_for("the webhook", || call(&mut webhook.connect()?, &request))?;
    let mut times = burst(&webhook, &request)?;
    times.sort_unstable();
    let percentile = |percent: usize| times[(times.len() * percent).div_ceil(100) - 1];
    println!(
        "{PODS} requests of {} bytes, {BETWEEN_PODS:?} apart, on {CONNECTIONS} connections",
        request.len()
    );
    println!("median {:.2?}, p99 {:.2?}, slowest {:.2?}", percentile(50), percentile(99), percentile(100));
    ensure!(percentile(99) < GOAL, "the 99th percentile is not under {GOAL:?}");
    Ok(())
}

/// Each call is timed from when it was due, so a slow answer counts against those that queue behind it too.
fn burst(webhook: &Webhook, request: &str) -> Result<Vec<Duration>> {
    let connections = (0..CONNECTIONS).map(|_| webhook.connect()).collect::<Result<Vec<_>>>()?;
    let start = Instant::now() + Duration::from_millis(100);
    let send = |first: u32, mut connection: Connection| -> Result<Vec<Duration>> {
        let timed = |pod| {
            let due = start + BETWEEN_PODS * pod;
            thread::sleep(due.saturating_duration_since(Instant::now()));
            call(&mut connection, request).map(|()| due.elapsed())
        };
        (first..PODS).step_by(CONNECTIONS as usize).map(timed).collect()
    };
    thread::scope(|scope| {
        let senders: Vec<_> =
            (0..).zip(connections).map(|(first, it)| scope.spawn(move || send(first, it))).collect();
        let times = senders.into_iter().map(|sender| sender.join().expect("a sender does not panic"));
        Ok(times.collect::<Result<Vec<_>>>()?.concat())
    })
}

/// For a training pod of a usual size, with what the API server fills in.
fn request(kube: &Kube) -> Result<String> {
    let env: Vec<_> =
        (0..30).map(|n| json!({"name": format!("SETTING_{n}"), "value": "x".repeat(30)})).collect();
    let names = || (0..6).map(|n| format!("volume-{n}"));
    let mounts: Vec<_> = names().map(|name| json!({"name": name, "mountPath": format!("/{name}")})).collect();
    let volumes: Vec<_> = names().map(|name| json!({"name": name, "emptyDir": {}})).collect();
    let resources = json!({"limits": {"nvidia.com/gpu": 8, "cpu": 96, "memory": "1Ti"}});
    let trainer = json!({"name": "trainer", "image": "torch", "env": env, "volumeMounts": mounts, "resources": resources});
    let owner =
        json!({"apiVersion": "batch/v1", "kind": "Job", "name": "train", "uid": "1", "controller": true});
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"generateName": "train-", "ownerReferences": [owner]},
        "spec": {"containers": [trainer], "volumes": volumes},
    });
    let mut create = kube.kubectl(&[
        "create",
        "--filename=-",
        "--dry-run=server",
        "--output=json",
        "--show-managed-fields",
    ]);
    let pod: Value = serde_json::from_str(&create.run_with(&pod.to_string())?)?;
    let body = json!({"request": {"uid": "1", "namespace": "default", "operation": "CREATE", "object": pod}})
        .to_string();
    let headers =
        format!("host: ncclscope\r\ncontent-type: application/json\r\ncontent-length: {}", body.len());
    let configuration = kube.get(&["mutatingwebhookconfiguration/ncclscope"])?;
    let path = configuration["webhooks"][0]["clientConfig"]["service"]["path"].as_str().context("no path")?;
    Ok(format!("POST {path} HTTP/1.1\r\n{headers}\r\n\r\n{body}"))
}

type Connection = BufReader<StreamOwned<ClientConnection, TcpStream>>;

struct Webhook {
    port: u16,
    tls: Arc<ClientConfig>,
}

impl Webhook {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but it is what the operator uses")]
    fn of(kube: &Kube) -> Result<Self> {
        let template =
            "{{with (index .webhooks 0).clientConfig}}{{.service.port}} {{base64decode .caBundle}}{{end}}";
        let mut get =
            kube.kubectl(&["get", "mutatingwebhookconfiguration/ncclscope", "--template", template]);
        let printed = get.run()?;
        let (port, authorities) = printed.split_once(' ').context("it has no caBundle")?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(authorities.as_bytes()).flatten());
        let tls = ClientConfig::builder_with_provider(ring::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Self { port: port.parse()?, tls: tls.into() })
    }

    fn connect(&self) -> Result<Connection> {
        let mut tcp = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port))?;
        tcp.set_nodelay(true)?;
        let mut tls = ClientConnection::new(self.tls.clone(), "ncclscope.ncclscope.svc".try_into()?)?;
        tls.complete_io(&mut tcp)?;
        Ok(BufReader::new(StreamOwned::new(tls, tcp)))
    }
}

/// Fails unless the answer is a whole injection.
fn call(connection: &mut Connection, request: &str) -> Result<()> {
    connection.get_mut().write_all(request.as_bytes())?;
    let (mut line, mut length) = (String::new(), 0);
    while line != "\r\n" {
        line.clear();
        ensure!(connection.read_line(&mut line)? > 0, "the webhook hung up");
        length = line.strip_prefix("content-length:").map_or(Ok(length), |bytes| bytes.trim().parse())?;
    }
    let mut body = vec![0; length];
    connection.read_exact(&mut body)?;
    let answer: Value = serde_json::from_slice(&body)?;
    let response = &answer["response"];
    ensure!(response["patch"].is_string() && response["warnings"].is_null(), "it answered {answer}");
    Ok(())
}
