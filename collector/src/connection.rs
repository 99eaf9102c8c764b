//! One question to an agent, and its answer. Whatever listens there belongs to a tenant, so the answer is
//! bounded in size and time, and no redirect or proxy is followed.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use jiff::Timestamp;
use ncclscope_protocol::{MAX_REPLY_BYTES, OBSERVATIONS_PATH};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::CollectorContext;
use crate::http::HttpConnection;

/// For connecting, and again for answering.
const DEADLINE: Duration = Duration::from_secs(3);
const MAX_CHALLENGE_BYTES: usize = 1024;

/// A port that nothing listens on refuses at once, so something on the way drops the packets.
#[derive(Debug, thiserror::Error)]
#[error("connecting to {0} got no answer in {DEADLINE:?}")]
pub(super) struct Dropped(SocketAddr);

/// A way to one agent.
pub trait Connection: Send + 'static {
    /// Sends an encoded request, and waits for the answer. It holds one of `turns` while it expects that soon.
    fn exchange(
        &mut self,
        request: &[u8],
        context: &CollectorContext,
        turns: &Semaphore,
    ) -> impl Future<Output = Result<Answer>> + Send;
}

/// An agent's encoded reply, and the times on the collector's clock between which it was made.
#[derive(Debug)]
pub struct Answer {
    pub(crate) asked_at: Timestamp,
    pub(crate) answered_at: Timestamp,
    pub(crate) body: Vec<u8>,
    /// The tenant's room that a large answer takes, until it is dropped.
    pub(crate) room: Option<OwnedSemaphorePermit>,
}

impl Answer {
    /// One that counts against no tenant's limits.
    pub fn new(asked_at: Timestamp, answered_at: Timestamp, body: Vec<u8>) -> Self {
        Self { asked_at, answered_at, body, room: None }
    }
}

/// Its route has another version.
#[derive(Debug, thiserror::Error)]
#[error("the agent is of another release: create its pod again")]
pub(super) struct Outdated;

/// It is kept alive, since the shorter an exchange, the better it bounds the agent's clock.
pub(super) struct AgentConnection {
    pub id: String,
    pub address: SocketAddr,
    /// With the proof that the agent has taken on it.
    open: Option<(HttpConnection, String)>,
}

impl AgentConnection {
    pub(super) fn to(id: &str, address: SocketAddr) -> Self {
        Self { id: id.into(), address, open: None }
    }
}

impl Connection for AgentConnection {
    /// Takes one of `turns` only once it is connected, so that agents out of reach hold up no others.
    async fn exchange(
        &mut self,
        request: &[u8],
        context: &CollectorContext,
        turns: &Semaphore,
    ) -> Result<Answer> {
        let address = self.address;
        let (mut connection, proof) = match self.open.take() {
            Some((connection, proof)) => (connection, Some(proof)),
            None => {
                (timeout(DEADLINE, HttpConnection::open(address)).await.or(Err(Dropped(address)))??, None)
            }
        };
        let _turn = turns.acquire().await?;
        let exchange = async {
            let proof = match proof {
                Some(proof) => proof,
                None => (context.prove)(&self.id, &challenge(&mut connection, request).await?)?,
            };
            anyhow::Ok((ask(&mut connection, &proof, request, context).await?, proof))
        };
        let late = || format!("{address} did not answer in {DEADLINE:?}");
        let (answer, proof) = timeout(DEADLINE, exchange).await.ok().with_context(late)??;
        self.open = Some((connection, proof));
        Ok(answer)
    }
}

/// Pods on the host's network can have one address, so only an agent that takes a proof made out to it is believed.
async fn challenge(connection: &mut HttpConnection, request: &[u8]) -> Result<String> {
    let mut response = connection.send(("POST", OBSERVATIONS_PATH), None, request).await?;
    let status = response.status;
    ensure!(status != 404, Outdated);
    let challenge = response.challenge.take().filter(|_| status == 401);
    let challenge = challenge.with_context(|| format!("it answered {status}, and asked for no proof"))?;
    connection.body(response, MAX_CHALLENGE_BYTES).await?;
    Ok(challenge)
}

async fn ask(
    connection: &mut HttpConnection,
    proof: &str,
    request: &[u8],
    context: &CollectorContext,
) -> Result<Answer> {
    let asked_at = context.clock.now();
    let response = connection.send(("POST", OBSERVATIONS_PATH), Some(proof), request).await?;
    // The agent has read its clock by the time that its answer begins.
    let answered_at = context.clock.now();
    ensure!(response.status != 403, "the agent at this pod's address is another pod's: create one again");
    ensure!(response.status == 200, "it answered {}", response.status);
    let room = context.limits.room_for(response.length(MAX_REPLY_BYTES)?).await;
    Ok(Answer { asked_at, answered_at, body: connection.body(response, MAX_REPLY_BYTES).await?, room })
}

#[cfg(test)]
mod tests {
    use axum::Router;
    use axum::body::Bytes;
    use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
    use axum::http::{HeaderMap, StatusCode};
    use axum::response::{IntoResponse, Redirect};
    use axum::routing::{MethodRouter, any, post};
    use base64::Engine;
    use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
    use ncclscope_agent::{AuthPolicy, Folder};
    use ncclscope_protocol::proof::{SCHEME, statement};
    use ncclscope_protocol::{Reply, Request};
    use ring::signature::{Ed25519KeyPair, KeyPair};
    use tokio::net::TcpListener;

    use super::*;
    use crate::MonotonicClock;

    fn key() -> Ed25519KeyPair {
        Ed25519KeyPair::from_seed_unchecked(&[1; 32]).unwrap()
    }

    fn context() -> CollectorContext {
        CollectorContext::new(MonotonicClock::start(), |id, challenge| {
            let nonce = challenge.rsplit('.').next().unwrap();
            Ok(format!("{SCHEME}{}", BASE64.encode(key().sign(&statement(id, nonce)))))
        })
    }

    /// The real agent of the pod `ours`.
    async fn real_agent() -> SocketAddr {
        let auth_policy =
            AuthPolicy::Operator { key: BASE64.encode(key().public_key()), pod_uid: "ours".into() };
        let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        tokio::spawn(ncclscope_agent::serve_to(
            auth_policy,
            Folder::new("/nonexistent"),
            address,
            std::future::pending(),
        ));
        while HttpConnection::open(address).await.is_err() {
            tokio::task::yield_now().await;
        }
        address
    }

    async fn hear(connection: &mut AgentConnection) -> Result<Vec<u8>, String> {
        let answer = connection.exchange(&Request::default().encode(), &context(), &Semaphore::new(1)).await;
        answer.map(|answer| answer.body).map_err(|error| error.to_string())
    }

    async fn ask_at(path: &str, agent: MethodRouter) -> Result<Vec<u8>, String> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut connection = AgentConnection::to("ours", listener.local_addr().unwrap());
        let routes = Router::new().route(path, agent).route("/elsewhere", any(async || "found"));
        tokio::spawn(async { axum::serve(listener, routes).await });
        hear(&mut connection).await
    }

    /// An agent that takes any proof, and then answers so.
    async fn ask<R: IntoResponse>(
        answer: impl Fn(Bytes) -> R + Clone + Send + Sync + 'static,
    ) -> Result<Vec<u8>, String> {
        let agent = move |headers: HeaderMap, body| {
            std::future::ready(match headers.contains_key(AUTHORIZATION) {
                true => answer(body).into_response(),
                false => (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "key.nonce")]).into_response(),
            })
        };
        ask_at(OBSERVATIONS_PATH, post(agent)).await
    }

    #[tokio::test]
    async fn an_answer_is_taken_up_to_the_limit_and_no_further() {
        assert_eq!(ask(|body| body).await.unwrap(), Request::default().encode());
        assert_eq!(ask(|_| vec![0; MAX_REPLY_BYTES]).await.unwrap().len(), MAX_REPLY_BYTES);
        let error = ask(|_| vec![0; MAX_REPLY_BYTES + 1]).await.unwrap_err();
        assert_eq!(error, "its answer has 4194305 bytes, and at most 4194304 are read");
    }

    #[tokio::test]
    async fn an_agent_that_asks_for_no_proof_is_not_believed_and_one_of_another_version_is_outdated() {
        let answers = || post(async || "answer");
        assert_eq!(
            ask_at(OBSERVATIONS_PATH, answers()).await.unwrap_err(),
            "it answered 200, and asked for no proof"
        );
        assert_eq!(ask_at("/v1/observations", answers()).await.unwrap_err(), Outdated.to_string());
    }

    #[tokio::test]
    async fn a_pod_that_claims_anothers_address_neither_reads_nor_silences_its_agent() {
        let address = real_agent().await;
        let [mut ours, mut theirs] = ["ours", "theirs"].map(|uid| AgentConnection::to(uid, address));
        for _ in 0..2 {
            assert!(hear(&mut theirs).await.unwrap_err().contains("is another pod's"));
            assert!(Reply::decode(&hear(&mut ours).await.unwrap()).is_ok());
        }
    }

    #[tokio::test]
    async fn idle_connections_do_not_keep_the_operator_from_an_agent() {
        let address = real_agent().await;
        let [mut old, mut new] = [(); 2].map(|()| AgentConnection::to("ours", address));
        hear(&mut old).await.unwrap();
        let mut crowd = Vec::new();
        for _ in 0..200 {
            crowd.push(HttpConnection::open(address).await.unwrap());
        }
        assert!(hear(&mut old).await.is_ok() && hear(&mut new).await.is_ok());
        assert!(crowd[0].send(("GET", "/metrics"), None, &[]).await.is_err());
    }

    #[tokio::test]
    async fn a_redirect_is_not_followed() {
        assert_eq!(ask(|_| Redirect::temporary("/elsewhere")).await.unwrap_err(), "it answered 307");
    }

    #[tokio::test]
    async fn an_agent_that_never_answers_is_given_up_on() {
        let error = ask_at(OBSERVATIONS_PATH, post(std::future::pending::<()>)).await.unwrap_err();
        assert!(error.ends_with("did not answer in 3s"), "{error}");
    }
}
