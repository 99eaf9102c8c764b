//! One question to an agent, and its answer. Whatever listens there belongs to a tenant, so the answer is
//! bounded in size and time, and no redirect or proxy is followed.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use ncclscope_model::{MAX_REPLY_BYTES, OBSERVATIONS_PATH};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::Means;
use super::claims::Claim;
use crate::http::{Connection, Response};

/// For connecting, and again for answering.
const DEADLINE: Duration = Duration::from_secs(3);
const MOST_CHALLENGE_BYTES: usize = 1024;

/// A port that nothing listens on refuses at once, so something on the way drops the packets.
#[derive(Debug, thiserror::Error)]
#[error("connecting to {0} got no answer in {DEADLINE:?}")]
pub(super) struct Dropped(SocketAddr);

#[derive(Debug)]
pub(super) struct Answer {
    pub asked_at: Timestamp,
    pub answered_at: Timestamp,
    pub body: Vec<u8>,
    /// The namespace's room that a large answer takes, until it is dropped.
    pub room: Option<OwnedSemaphorePermit>,
}

/// A connection that is kept alive, since the shorter an exchange, the better it bounds the agent's clock.
pub(super) struct Line {
    pod_uid: String,
    claim: Claim,
    call: Option<Call>,
}

struct Call {
    connection: Connection,
    /// `None` while the agent has asked for none, as the first release's never do.
    proof: Option<String>,
}

impl Line {
    pub(super) fn to(pod_uid: &str, claim: Claim) -> Self {
        Self { pod_uid: pod_uid.into(), claim, call: None }
    }

    pub(super) fn pod_uid(&self) -> &str {
        &self.pod_uid
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.claim.address()
    }

    /// Takes one of `turns` only once it is connected, so that agents out of reach hold up no others.
    pub(super) async fn exchange(
        &mut self,
        request: &[u8],
        means: &Means,
        turns: &Semaphore,
    ) -> anyhow::Result<Answer> {
        let address = self.address();
        let late = || format!("{address} did not answer in {DEADLINE:?}");
        let mut call = match self.call.take() {
            Some(call) => call,
            None => {
                let connection =
                    timeout(DEADLINE, Connection::open(address)).await.or(Err(Dropped(address)))??;
                Call { connection, proof: None }
            }
        };
        let _turn = turns.acquire().await?;
        let answer =
            timeout(DEADLINE, call.ask(&self.pod_uid, request, means)).await.ok().with_context(late)??;
        // An agent that took a proof made out to this pod is this pod's, whoever else claims its address.
        let is_known = call.proof.is_some() || !self.claim.is_contested();
        ensure!(is_known, "another pod has the same address, {address}: create one again");
        self.call = Some(call);
        Ok(answer)
    }
}

impl Call {
    async fn ask(&mut self, pod_uid: &str, request: &[u8], means: &Means) -> anyhow::Result<Answer> {
        let (mut asked_at, mut response) = (means.clock.now(), self.send(request).await?);
        if let Some(challenge) = response.challenge.take().filter(|_| response.status == 401) {
            self.connection.body(response, MOST_CHALLENGE_BYTES).await?;
            let keys = means.keys.borrow().clone().context("the operator's Secret has not been read")?;
            self.proof = Some(keys.prove(pod_uid, &challenge)?);
            (asked_at, response) = (means.clock.now(), self.send(request).await?);
        }
        // The agent has read its clock by the time that its answer begins.
        let answered_at = means.clock.now();
        ensure!(response.status != 403, "the agent at this pod's address is another pod's: create one again");
        ensure!(response.status == 200, "it answered {}", response.status);
        let room = means.share.room_for(response.length(MAX_REPLY_BYTES)?).await;
        Ok(Answer {
            asked_at,
            answered_at,
            body: self.connection.body(response, MAX_REPLY_BYTES).await?,
            room,
        })
    }

    async fn send(&mut self, request: &[u8]) -> anyhow::Result<Response> {
        self.connection.send(("POST", OBSERVATIONS_PATH), self.proof.as_deref(), request).await
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use axum::Router;
    use axum::body::Bytes;
    use axum::response::Redirect;
    use axum::routing::{MethodRouter, any, post};
    use ncclscope_agent::{Audience, Folder};
    use ncclscope_model::{Reply, Request};
    use tokio::net::TcpListener;
    use tokio::sync::watch;

    use super::*;
    use crate::clock::Clock;
    use crate::collect::Claims;
    use crate::keys::Keys;
    use crate::task::Task;

    fn means() -> Means {
        let (_, keys) = watch::channel(Some(Arc::new(Keys::generate().unwrap())));
        Means::new(Clock::start(), Claims::default(), keys)
    }

    async fn serve(agent: MethodRouter) -> (SocketAddr, Task) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let routes = Router::new().route(OBSERVATIONS_PATH, agent).route("/elsewhere", any(async || "found"));
        (listener.local_addr().unwrap(), Task::spawn(async { axum::serve(listener, routes).await.unwrap() }))
    }

    /// The real agent of the pod `ours`.
    async fn guarded_agent(means: &Means) -> (SocketAddr, Task) {
        let key = means.keys.borrow().as_ref().unwrap().public().into();
        let audience = Audience::Operator { key, pod_uid: "ours".into() };
        let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let agent =
            ncclscope_agent::serve_to(audience, Folder::new("/nonexistent"), address, std::future::pending());
        let agent = Task::spawn(agent);
        while Connection::open(address).await.is_err() {
            tokio::task::yield_now().await;
        }
        (address, agent)
    }

    async fn hear(line: &mut Line, means: &Means) -> Result<Vec<u8>, String> {
        let answer = line.exchange(&Request::default().encode(), means, &Semaphore::new(1)).await;
        answer.map(|answer| answer.body).map_err(|error| error.to_string())
    }

    async fn ask(agent: MethodRouter) -> Result<Vec<u8>, String> {
        let ((address, _agent), means) = (serve(agent).await, means());
        hear(&mut Line::to("ours", means.claims.claim(address)), &means).await
    }

    #[tokio::test]
    async fn an_answer_is_taken_up_to_the_limit_and_no_further() {
        assert_eq!(ask(post(async |body: Bytes| body)).await.unwrap(), Request::default().encode());
        assert_eq!(ask(post(async || vec![0; MAX_REPLY_BYTES])).await.unwrap().len(), MAX_REPLY_BYTES);
        let error = ask(post(async || vec![0; MAX_REPLY_BYTES + 1])).await.unwrap_err();
        assert_eq!(error, "its answer has 4194305 bytes, and at most 4194304 are read");
    }

    #[tokio::test]
    async fn an_agent_that_asks_for_no_proof_is_not_believed_while_two_pods_claim_it() {
        let ((address, _agent), means) = (serve(post(async || "answer")).await, means());
        let (mut line, rival) = (Line::to("ours", means.claims.claim(address)), means.claims.claim(address));
        assert!(hear(&mut line, &means).await.unwrap_err().starts_with("another pod has the same address"));
        drop(rival);
        assert_eq!(hear(&mut line, &means).await.unwrap(), b"answer");
    }

    #[tokio::test]
    async fn a_pod_that_claims_anothers_address_neither_reads_nor_silences_its_agent() {
        let means = means();
        let (address, _agent) = guarded_agent(&means).await;
        let [mut ours, mut theirs] = ["ours", "theirs"].map(|uid| Line::to(uid, means.claims.claim(address)));
        for _ in 0..2 {
            assert!(hear(&mut theirs, &means).await.unwrap_err().contains("is another pod's"));
            assert!(Reply::decode(&hear(&mut ours, &means).await.unwrap()).is_ok());
        }
    }

    #[tokio::test]
    async fn idle_connections_do_not_keep_the_operator_from_an_agent() {
        let means = means();
        let (address, _agent) = guarded_agent(&means).await;
        let [mut old, mut new] = [(); 2].map(|()| Line::to("ours", means.claims.claim(address)));
        hear(&mut old, &means).await.unwrap();
        let mut crowd = Vec::new();
        for _ in 0..200 {
            crowd.push(Connection::open(address).await.unwrap());
        }
        assert!(hear(&mut old, &means).await.is_ok() && hear(&mut new, &means).await.is_ok());
        assert!(crowd[0].send(("GET", "/metrics"), None, &[]).await.is_err());
    }

    #[tokio::test]
    async fn a_redirect_is_not_followed() {
        assert_eq!(
            ask(post(async || Redirect::temporary("/elsewhere"))).await.unwrap_err(),
            "it answered 307"
        );
    }

    #[tokio::test]
    async fn an_agent_that_never_answers_is_given_up_on() {
        let error = ask(post(std::future::pending::<()>)).await.unwrap_err();
        assert!(error.ends_with("did not answer in 3s"), "{error}");
    }
}
