//! A message on a stream: two lengths, its JSON, and bytes that travel as they are.

use anyhow::{Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// The longest is a task's share of a trace.
const MAX_BYTES: usize = 128 << 20;

/// A connection whose other end has proved itself, or is our own child or parent.
pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// In one write, so that it leaves at once and whole.
pub async fn send(
    stream: &mut (impl AsyncWrite + Unpin),
    message: &impl Serialize,
    body: &[u8],
) -> Result<()> {
    let json = serde_json::to_vec(message)?;
    let lengths = [u32::try_from(json.len())?, u32::try_from(body.len())?].map(u32::to_be_bytes);
    stream.write_all(&[lengths.as_flattened(), &json, body].concat()).await?;
    Ok(stream.flush().await?)
}

/// After an error, or if this is cancelled, the stream is of no more use.
pub async fn receive<T: DeserializeOwned>(stream: &mut (impl AsyncRead + Unpin)) -> Result<(T, Vec<u8>)> {
    let lengths = stream.read_u64().await?;
    let (json, body) = ((lengths >> 32) as usize, lengths as u32 as usize);
    ensure!(
        json + body <= MAX_BYTES,
        "a message has {} bytes, and at most {MAX_BYTES} are read",
        json + body
    );
    let mut bytes = vec![0; json + body];
    stream.read_exact(&mut bytes).await?;
    let body = bytes.split_off(json);
    Ok((serde_json::from_slice(&bytes)?, body))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_message_comes_with_its_body_and_one_that_is_cut_short_or_too_long_is_refused() {
        let mut sent = Vec::new();
        send(&mut sent, &"text", b"\xff\0").await.unwrap();
        assert_eq!(receive(&mut &sent[..]).await.unwrap(), ("text".to_owned(), b"\xff\0".to_vec()));
        for length in 0..sent.len() {
            assert!(receive::<String>(&mut &sent[..length]).await.is_err());
        }
        assert!(receive::<String>(&mut &[0xff; 8][..]).await.unwrap_err().to_string().contains("at most"));
    }
}
