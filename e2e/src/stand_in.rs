//! Stand-ins for agents, each on a local address of its own. One asks for a proof, as a real one does, and then
//! reports one rank that does nothing: so the operator does all its own work, and diagnosis as little as it can.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::time::Instant;

use anyhow::{Context, Result};
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode};
use hyper_util::rt::TokioIo;
use ncclscope_protocol::observation::{CommId, Cursor, Hardware, LocalRank, Member, Membership, Rank};
use ncclscope_protocol::proof::{KEY_VARIABLE, SCHEME};
use ncclscope_protocol::{Reply, Request};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::object::items;

/// The agent of one pod that no kubelet runs.
#[derive(Debug)]
pub struct StandIn {
    address: SocketAddr,
    operator_key: String,
    membership: Membership,
    answers: watch::Sender<u64>,
}

impl StandIn {
    /// For a pod as the webhook left it, which holds one of a job's `ranks`.
    pub fn of(pod: &Value, ip: IpAddr, rank: u32, ranks: u32) -> Result<Self> {
        let port = pod["metadata"]["annotations"]["ncclscope.dev/agent-port"].as_str();
        let mut variables = items(&pod["spec"]["initContainers"]).iter().flat_map(|it| items(&it["env"]));
        let key = variables.find(|it| it["name"] == KEY_VARIABLE).and_then(|it| it["value"].as_str());
        let (port, key) = port.zip(key).context("a pod was not injected")?;
        let membership = Membership {
            member: Member { communicator: CommId(1), rank },
            ranks,
            has_left: false,
            has_proxy_stopped: false,
        };
        Ok(Self {
            address: (ip, port.parse()?).into(),
            operator_key: key.into(),
            membership,
            answers: Default::default(),
        })
    }

    /// What a kubelet would say of its pod, as a patch.
    pub fn running(&self) -> Value {
        let ip = self.address.ip();
        let container = |name: &str, state: Value| json!({"name": name, "image": "image", "imageID": "id", "ready": true, "restartCount": 0, "state": state});
        let conditions = ["PodScheduled", "Initialized", "ContainersReady", "Ready"];
        json!({"status": {
            "phase": "Running",
            "podIP": ip,
            "podIPs": [{"ip": ip}],
            "conditions": conditions.map(|name| json!({"type": name, "status": "True"})),
            "containerStatuses": [container("trainer", json!({"running": {}}))],
            "initContainerStatuses": [
                container("ncclscope-install", json!({"terminated": {"exitCode": 0}})),
                container("ncclscope-agent", json!({"running": {}})),
            ],
        }})
    }

    /// Returns once it has given the operator so many replies.
    pub async fn has_answered(&self, count: u64) {
        let _ = self.answers.subscribe().wait_for(|answers| *answers >= count).await;
    }

    /// It listens only while it has no connection, which halves the files that ten thousand of them take.
    pub async fn serve(&self) -> Result<Infallible> {
        let started = Instant::now();
        loop {
            let (stream, _) = TcpListener::bind(self.address).await?.accept().await?;
            stream.set_nodelay(true)?;
            let service = service_fn(|request| self.answer(request, started));
            // It ends when the operator is restarted.
            let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
        }
    }

    async fn answer(
        &self,
        request: hyper::Request<Incoming>,
        started: Instant,
    ) -> Result<Response<Full<Bytes>>> {
        let has_proof = request.headers().contains_key(AUTHORIZATION);
        let Request { after, .. } = Request::decode(&request.collect().await?.to_bytes())?;
        if !has_proof {
            let challenge = format!("{SCHEME}{}.nonce", self.operator_key);
            let refusal =
                Response::builder().status(StatusCode::UNAUTHORIZED).header(WWW_AUTHENTICATE, challenge);
            return Ok(refusal.body(Full::default())?);
        }
        let now = started.elapsed().as_nanos() as i64;
        let reply = Reply {
            after,
            cursor: Cursor { instance: 1, round: after.round + 1 },
            asked_at: now,
            answered_at: now,
            roster: (after.round == 0).then(|| vec![self.describe()]),
            ..Reply::default()
        };
        self.answers.send_modify(|answers| *answers += 1);
        Ok(Response::new(reply.encode().into()))
    }

    fn describe(&self) -> Rank {
        Rank {
            id: LocalRank(1),
            pid: 1,
            node: "node".into(),
            job_rank: Some(self.membership.member.rank),
            has_exited: false,
            exit_status: None,
            exit_signal: None,
            ended_at: None,
            setup: String::new(),
            memberships: vec![self.membership],
            hardware: Hardware::default(),
        }
    }
}
