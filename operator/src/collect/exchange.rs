//! One question to an agent, and its answer. Whatever listens there belongs to a tenant, so the answer is
//! bounded in size and time, and no redirect or proxy is followed.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Bytes;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::HOST;
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use ncclscope_model::{MAX_REPLY_BYTES, OBSERVATIONS_PATH};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::claims::Claim;
use crate::clock::Clock;
use crate::task::Task;

/// For connecting, and again for answering.
const DEADLINE: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub(super) struct Answer {
    pub asked_at: Timestamp,
    pub answered_at: Timestamp,
    pub body: Bytes,
}

/// A connection that is kept alive, since the shorter an exchange, the better it bounds the agent's clock.
pub(super) struct Line {
    claim: Claim,
    connection: Option<Connection>,
}

struct Connection {
    sender: SendRequest<Full<Bytes>>,
    _driver: Task,
}

impl Line {
    pub(super) fn to(claim: Claim) -> Self {
        Self { claim, connection: None }
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.claim.address()
    }

    /// Takes one of `turns` only once it is connected, so that agents out of reach hold up no others.
    pub(super) async fn exchange(
        &mut self,
        request: Vec<u8>,
        clock: Clock,
        turns: &Semaphore,
    ) -> anyhow::Result<Answer> {
        let address = self.address();
        ensure!(!self.claim.is_contested(), "another pod has the same address, {address}: create one again");
        let late = || format!("{address} did not answer in {DEADLINE:?}");
        let mut connection = match self.connection.take().filter(|connection| !connection.sender.is_closed())
        {
            Some(connection) => connection,
            None => timeout(DEADLINE, Connection::open(address)).await.ok().with_context(late)??,
        };
        let request =
            Request::post(OBSERVATIONS_PATH).header(HOST, address.to_string()).body(request.into())?;
        let _turn = turns.acquire().await?;
        let answer = timeout(DEADLINE, connection.ask(request, clock)).await.ok().with_context(late)??;
        self.connection = Some(connection);
        Ok(answer)
    }
}

impl Connection {
    async fn open(address: SocketAddr) -> anyhow::Result<Self> {
        let stream =
            TcpStream::connect(address).await.with_context(|| format!("cannot connect to {address}"))?;
        stream.set_nodelay(true)?;
        let (sender, driver) = http1::handshake(TokioIo::new(stream)).await?;
        // The driver's error reaches the request too.
        Ok(Self { sender, _driver: Task::spawn(async { drop(driver.await) }) })
    }

    async fn ask(&mut self, request: Request<Full<Bytes>>, clock: Clock) -> anyhow::Result<Answer> {
        self.sender.ready().await?;
        let asked_at = clock.now();
        let response = self.sender.send_request(request).await?;
        // The agent has read its clock by the time that its answer begins.
        let answered_at = clock.now();
        ensure!(response.status() == StatusCode::OK, "it answered {}", response.status());
        let body = Limited::new(response.into_body(), MAX_REPLY_BYTES).collect().await;
        Ok(Answer { asked_at, answered_at, body: body.map_err(|error| anyhow!(error))?.to_bytes() })
    }
}

#[cfg(test)]
mod tests {
    use axum::Router;
    use axum::response::Redirect;
    use axum::routing::{MethodRouter, any, post};
    use tokio::net::TcpListener;

    use super::*;
    use crate::collect::Claims;

    async fn ask(agent: MethodRouter) -> anyhow::Result<Answer> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let mut line = Line::to(Claims::default().claim(listener.local_addr()?));
        let routes = Router::new().route(OBSERVATIONS_PATH, agent).route("/elsewhere", any(async || "found"));
        let _agent = Task::spawn(async { axum::serve(listener, routes).await.unwrap() });
        line.exchange(b"question".to_vec(), Clock::start(), &Semaphore::new(1)).await
    }

    #[tokio::test]
    async fn an_answer_is_taken_up_to_the_limit_and_no_further() {
        assert_eq!(ask(post(async |body: Bytes| body)).await.unwrap().body, "question");
        assert_eq!(ask(post(async || vec![0; MAX_REPLY_BYTES])).await.unwrap().body.len(), MAX_REPLY_BYTES);
        let error = ask(post(async || vec![0; MAX_REPLY_BYTES + 1])).await.unwrap_err();
        assert_eq!(error.to_string(), "length limit exceeded");
    }

    #[tokio::test]
    async fn an_address_is_not_asked_while_two_pods_claim_it() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (claims, address) = (Claims::default(), listener.local_addr().unwrap());
        let routes = Router::new().route(OBSERVATIONS_PATH, post(async || "answer"));
        let _agent = Task::spawn(async { axum::serve(listener, routes).await.unwrap() });
        let (mut line, rival) = (Line::to(claims.claim(address)), claims.claim(address));
        let mut ask = async || line.exchange(Vec::new(), Clock::start(), &Semaphore::new(1)).await;

        assert!(ask().await.unwrap_err().to_string().starts_with("another pod has the same address"));
        drop(rival);
        assert_eq!(ask().await.unwrap().body, "answer");
    }

    #[tokio::test]
    async fn a_redirect_is_not_followed() {
        let error = ask(post(async || Redirect::temporary("/elsewhere"))).await.unwrap_err();
        assert_eq!(error.to_string(), "it answered 307 Temporary Redirect");
    }

    #[tokio::test]
    async fn an_agent_that_never_answers_is_given_up_on() {
        let error = ask(post(std::future::pending::<()>)).await.unwrap_err();
        assert!(error.to_string().ends_with("did not answer in 3s"), "{error}");
    }
}
