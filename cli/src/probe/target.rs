//! A listener's address as people type it.

use std::fmt;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use ncclscope_probe::{Cause, DEFAULT_PORT, Failure};

/// A listener's host and port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct ListenerAddress(String, u16);

impl ListenerAddress {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim().trim_start_matches("tcp://").trim_end_matches('/');
        let is_address = |text: &str| text.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        let (host, port) = match text.rsplit_once(':').filter(|_| !is_address(text)) {
            Some((host, port)) => (host, port.parse().ok().filter(|&port| port > 0)),
            None => (text, Some(DEFAULT_PORT)),
        };
        let is_name =
            !host.is_empty() && host.chars().all(|letter| letter.is_alphanumeric() || "-._".contains(letter));
        let port =
            port.filter(|_| is_name || is_address(host)).ok_or("write HOST, HOST:PORT or [IPv6]:PORT")?;
        Ok(Self(host.trim_matches(['[', ']']).to_owned(), port))
    }

    /// IPv4 for choice. A resolver has no deadline, so it is left behind on a thread.
    pub(super) fn resolve(&self, within: Duration) -> Result<SocketAddr, Failure> {
        let ((sender, receiver), Self(host, port)) = (mpsc::channel(), self.clone());
        thread::spawn(move || {
            sender.send((host, port).to_socket_addrs().map(|mut all| {
                let first = all.next();
                first.into_iter().chain(all).find(SocketAddr::is_ipv4).or(first)
            }))
        });
        let why = match receiver.recv_timeout(within) {
            Ok(Ok(Some(address))) => return Ok(address),
            Ok(Ok(None)) => "it has no address".to_owned(),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "the name server does not answer".to_owned(),
        };
        Err(Failure::new(
            Cause::Setup,
            format!("cannot find {self}: {why}. Check the name, or give an address."),
        ))
    }
}

impl fmt::Display for ListenerAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accepts_the_usual_spellings() {
        for (text, host, port) in [
            ("gpu-17", "gpu-17", DEFAULT_PORT),
            (" tcp://gpu-17:80/ ", "gpu-17", 80),
            ("fd00::1", "fd00::1", DEFAULT_PORT),
            ("[fd00::1]", "fd00::1", DEFAULT_PORT),
            ("[fd00::1]:80", "fd00::1", 80),
        ] {
            assert_eq!(ListenerAddress::parse(text), Ok(ListenerAddress(host.into(), port)), "{text}");
        }
    }

    #[test]
    fn rejects_the_rest() {
        assert!(
            ["", "a:", "a:0", "a:70000", "a b", "a,b", ":80"]
                .iter()
                .all(|text| ListenerAddress::parse(text).is_err())
        );
    }
}
