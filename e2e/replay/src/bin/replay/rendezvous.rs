//! Ranks agree on the instant of the recording's t=0. Each says that it is ready, and the leader answers all with
//! one wall-clock time, so the ranks must share a machine or have well-matched clocks.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};

/// Time for the answer to reach every rank on a busy machine.
const NOTICE: Duration = Duration::from_millis(300);
const PATIENCE: Duration = Duration::from_secs(120);
const RETRY_EVERY: Duration = Duration::from_millis(100);

/// Waits for all the followers, then names the start.
pub(crate) fn lead(mut followers: Vec<impl Read + Write>) -> Result<SystemTime> {
    for follower in &mut followers {
        follower.read_exact(&mut [0]).ok().context("a rank ended before the start")?;
    }
    let start = SystemTime::now() + NOTICE;
    let nanoseconds = u64::try_from(start.duration_since(UNIX_EPOCH)?.as_nanos())?;
    for follower in &mut followers {
        follower.write_all(&nanoseconds.to_be_bytes()).context("a rank ended before the start")?;
    }
    Ok(start)
}

/// Tells the leader that this rank is ready, and learns the start.
pub(crate) fn follow(mut leader: impl Read + Write) -> Result<SystemTime> {
    let mut nanoseconds = [0; 8];
    let exchange = leader.write_all(&[0]).and_then(|()| leader.read_exact(&mut nanoseconds));
    exchange.ok().context("the job ended before the start")?;
    Ok(UNIX_EPOCH + Duration::from_nanos(u64::from_be_bytes(nanoseconds)))
}

/// Rank 0 leads on the port of `address`, and the others follow it there.
pub(crate) fn over_tcp(address: &str, rank: u32, ranks: u32) -> Result<SystemTime> {
    let (host, port) = (address.rsplit_once(':'))
        .and_then(|(host, port)| Some((host, port.parse::<u16>().ok()?)))
        .with_context(|| format!("--rendezvous: got {address:?}, must be HOST:PORT"))?;
    if rank != 0 {
        let leader = patiently(|| TcpStream::connect(address));
        return follow(leader.with_context(|| format!("cannot reach rank 0 at {address}"))?);
    }
    // A pod's own name may not resolve yet, so only an address narrows where it listens.
    let interface = host.parse().unwrap_or(Ipv4Addr::UNSPECIFIED);
    let listener =
        TcpListener::bind((interface, port)).with_context(|| format!("cannot listen on port {port}"))?;
    listener.set_nonblocking(true)?;
    let followers = (1..ranks).map(|arrived| {
        let accepted = patiently(|| listener.accept()).ok();
        Ok(accepted.with_context(|| format!("only {arrived} of {ranks} ranks came to {address}"))?.0)
    });
    lead(followers.collect::<Result<_>>()?)
}

fn patiently<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt() {
            Err(_) if Instant::now() < deadline => sleep(RETRY_EVERY),
            outcome => return outcome,
        }
    }
}
