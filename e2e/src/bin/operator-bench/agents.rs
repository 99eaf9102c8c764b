//! Stand-ins for agents, each on a loopback address of its own. One asks for a proof, as a real one does, and then
//! reports one rank that does nothing: so the operator does all its own work, and diagnosis as little as it can.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Instant;

use anyhow::Result;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode};
use hyper_util::rt::TokioIo;
use ncclscope_model::observation::{CommId, Cursor, Hardware, LocalRank, Member, Membership, Rank};
use ncclscope_model::proof::SCHEME;
use ncclscope_model::{Reply, Request};
use tokio::net::TcpListener;

use crate::fleet::PODS_PER_JOB;

pub(crate) struct Agent {
    pub address: SocketAddr,
    pub operator_key: String,
    pub rank: u32,
}

impl Agent {
    /// It listens only while it has no connection, which halves the files that ten thousand of them take.
    pub(crate) async fn serve(self) -> Result<Infallible> {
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
        Ok(Response::new(reply.encode().into()))
    }

    fn describe(&self) -> Rank {
        let member = Member { communicator: CommId(1), rank: self.rank };
        Rank {
            id: LocalRank(1),
            pid: 1,
            node: "node".into(),
            job_rank: Some(self.rank),
            has_exited: false,
            memberships: vec![Membership { member, ranks: PODS_PER_JOB, has_left: false }],
            hardware: Hardware::default(),
        }
    }
}
