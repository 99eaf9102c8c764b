//! As much of an HTTP/1.1 client as agents and other replicas need. Unlike hyper's, an open connection has no task
//! and no buffers, which counts when there is one for each of ten thousand pods.
//!
//! It knows no redirects, proxies or chunks. The caller sets the deadline, and reads a body once it knows its length.

#![allow(missing_docs, reason = "an item is documented where its name is not enough")]

use std::future::poll_fn;
use std::io;
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Poll, ready};

use anyhow::{Context, ensure};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

const MAX_HEAD_BYTES: usize = 8 << 10;
const MAX_HEADERS: usize = 32;
const READ_BYTES: usize = 64 << 10;

/// After an error it is of no more use.
pub struct HttpConnection {
    stream: TcpStream,
    address: SocketAddr,
}

/// An answer, of which the head has come.
#[derive(Debug, PartialEq)]
pub struct Response {
    pub status: u16,
    /// Its `WWW-Authenticate`.
    pub challenge: Option<String>,
    length: Option<usize>,
    body_so_far: Vec<u8>,
}

impl HttpConnection {
    pub async fn open(address: SocketAddr) -> anyhow::Result<Self> {
        let stream =
            TcpStream::connect(address).await.with_context(|| format!("cannot connect to {address}"))?;
        stream.set_nodelay(true)?;
        Ok(Self { stream, address })
    }

    pub async fn send(
        &mut self,
        (method, path): (&str, &str),
        authorization: Option<&str>,
        body: &[u8],
    ) -> anyhow::Result<Response> {
        let (address, length) = (self.address, body.len());
        let mut head = format!("{method} {path} HTTP/1.1\r\nhost: {address}\r\ncontent-length: {length}\r\n");
        head.extend(authorization.into_iter().flat_map(|value| ["authorization: ", value, "\r\n"]));
        self.write(&[head.as_bytes(), b"\r\n", body].concat()).await?;

        let mut received = Vec::new();
        loop {
            self.read(&mut received, MAX_HEAD_BYTES).await?;
            if let Some(response) = Response::parse(&received)? {
                return Ok(response);
            }
            ensure!(received.len() < MAX_HEAD_BYTES, "its answer's head is over {MAX_HEAD_BYTES} bytes");
        }
    }

    pub async fn body(&mut self, response: Response, max_bytes: usize) -> anyhow::Result<Vec<u8>> {
        let (length, mut body) = (response.length(max_bytes)?, response.body_so_far);
        ensure!(body.len() <= length, "its answer is longer than it says");
        body.reserve_exact(length - body.len());
        while body.len() < length {
            self.read(&mut body, length).await?;
        }
        Ok(body)
    }

    async fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            bytes = &bytes[poll_fn(|task| Pin::new(&mut self.stream).poll_write(task, bytes)).await?..];
        }
        Ok(())
    }

    /// Adds at least a byte to `received`, and leaves it no longer than `up_to`.
    async fn read(&mut self, received: &mut Vec<u8>, up_to: usize) -> anyhow::Result<()> {
        poll_fn(|task| {
            // On the stack, so that it takes no room while we wait.
            let mut chunk = [MaybeUninit::uninit(); READ_BYTES];
            let mut chunk = ReadBuf::uninit(&mut chunk[..READ_BYTES.min(up_to - received.len())]);
            ready!(Pin::new(&mut self.stream).poll_read(task, &mut chunk))?;
            received.extend_from_slice(chunk.filled());
            Poll::Ready(chunk.filled().first().map(drop).context("it closed the connection"))
        })
        .await
    }
}

impl Response {
    /// `None` if the head is not all there yet.
    fn parse(received: &[u8]) -> anyhow::Result<Option<Self>> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut head = httparse::Response::new(&mut headers);
        let httparse::Status::Complete(end) = head.parse(received).context("its answer is not HTTP")? else {
            return Ok(None);
        };
        let header = |name: &str| {
            str::from_utf8(head.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?.value)
                .ok()
        };
        Ok(Some(Self {
            status: head.code.unwrap_or_default(),
            challenge: header("www-authenticate").map(Into::into),
            length: header("content-length").and_then(|length| length.parse().ok()),
            body_so_far: received[end..].into(),
        }))
    }

    /// Of its body.
    pub fn length(&self, max_bytes: usize) -> anyhow::Result<usize> {
        let length = self.length.context("its answer does not say how long it is")?;
        ensure!(length <= max_bytes, "its answer has {length} bytes, and at most {max_bytes} are read");
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use proptest::prelude::any;
    use proptest::sample::Index;

    use super::*;
    use ncclscope_fuzz::{damaged_bytes, fuzz};

    /// What comes of a server that sends these pieces and hangs up.
    async fn get(pieces: &[impl AsRef<[u8]>]) -> Result<Vec<u8>, String> {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let mut connection = HttpConnection::open(listener.local_addr().unwrap()).await.unwrap();
        let pieces: Vec<Vec<u8>> = pieces.iter().map(|piece| piece.as_ref().into()).collect();
        std::thread::spawn(move || {
            let (mut stream, _) = listener.accept()?;
            stream.set_nodelay(true)?;
            let _request = stream.read(&mut [0; 1024])?;
            pieces.iter().try_for_each(|piece| stream.write_all(piece))
        });
        let answer = async {
            let response = connection.send(("GET", "/"), None, &[]).await?;
            connection.body(response, 8).await
        };
        answer.await.map_err(|error| error.to_string())
    }

    #[tokio::test]
    async fn an_answer_is_put_together_from_its_pieces() {
        let body = get(&["HTTP/1.1 2", "00 OK\r\nContent-Length: 5\r\n\r", "\nhe", "llo"]).await;
        assert_eq!(body.unwrap(), b"hello");
    }

    #[tokio::test]
    async fn an_answer_that_has_no_bounds_or_breaks_them_is_refused() {
        let endless_header = format!("x: {}", "x".repeat(MAX_HEAD_BYTES));
        for (rest, complaint) in [
            ("transfer-encoding: chunked\r\n\r\n", "its answer does not say how long it is"),
            ("content-length: 9\r\n\r\n", "its answer has 9 bytes, and at most 8 are read"),
            ("content-length: 2\r\n\r\nabc", "its answer is longer than it says"),
            ("content-length: 4\r\n\r\nabc", "it closed the connection"),
            ("\0\r\n\r\n", "its answer is not HTTP"),
            (&endless_header, "its answer's head is over 8192 bytes"),
        ] {
            assert_eq!(get(&["HTTP/1.1 200 OK\r\n", rest]).await.unwrap_err(), complaint);
        }
    }

    #[test]
    fn a_damaged_answer_is_refused_or_gives_the_bytes_that_followed_its_head() {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let good = b"HTTP/1.1 401 No\r\nWWW-Authenticate: a.b\r\nContent-Length: 5\r\n\r\nhello";
        fuzz(500, (damaged_bytes(good), any::<Index>()), |(bytes, cut)| {
            let (first, rest) = bytes.split_at(cut.index(bytes.len()));
            let Ok(body) = runtime.block_on(get(&[first, rest])) else { return false };
            let whole = Response::parse(&bytes).unwrap().unwrap();
            assert!(whole.length == Some(body.len()) && whole.body_so_far.starts_with(&body));
            true
        });
    }
}
