//! Sizes, rates and hosts as people type them.

use std::fmt;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use ncclscope_probe::{Cause, DEFAULT_PORT, Failure};

/// A number, and how many times its unit's prefix multiplies by a thousand. `units` may follow the prefix.
fn scaled(text: &str, units: &[&str]) -> Option<(f64, i32)> {
    let text = text.trim().to_ascii_lowercase();
    let text = units.iter().find_map(|unit| text.strip_suffix(unit)).unwrap_or(&text);
    let mut prefixes = ['k', 'm', 'g', 't'].into_iter().zip(1..);
    let (number, power) =
        prefixes.find_map(|(prefix, power)| Some((text.strip_suffix(prefix)?, power))).unwrap_or((text, 0));
    Some((number.trim().parse().ok().filter(|number: &f64| number.is_finite() && *number > 0.0)?, power))
}

/// In bytes. As in nccl-tests, 1K is 1024.
pub(super) fn size(text: &str) -> Result<u64, String> {
    let bytes = scaled(text, &["ib", "i", "b"]).map(|(number, power)| number * 1024_f64.powi(power));
    let whole = bytes.filter(|bytes| bytes.fract() == 0.0);
    whole.map(|bytes| bytes as u64).ok_or("write a whole number of bytes, such as 1500, 64K or 8M".to_owned())
}

/// In bits per second.
pub(super) fn rate(text: &str) -> Result<u64, String> {
    if ["B", "B/s", "Bps"].iter().any(|unit| text.trim().ends_with(unit)) {
        return Err("give bits per second, not bytes: 50 GB/s is 400G".to_owned());
    }
    let bits = scaled(text, &["bit/s", "bits/s", "bit", "bps", "b/s", "b"]);
    let bits = bits.map(|(number, power)| number * 1000_f64.powi(power)).filter(|&bits| bits >= 1000.0);
    bits.map(|bits| bits.round() as u64)
        .ok_or("write bits per second with a unit, such as 100M or 400G".to_owned())
}

pub(super) fn percent(text: &str) -> Result<u8, String> {
    let percent = text.trim().trim_end_matches('%').trim().parse().ok();
    percent.filter(|percent| (1..100).contains(percent)).ok_or("write a whole number from 1 to 99".to_owned())
}

/// A listener's host and port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Target(String, u16);

impl Target {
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

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accepts_the_usual_spellings() {
        for text in ["1572864", "1536K", "1.5M", " 1.5 MiB ", "1536kb", "1.5Mi"] {
            assert_eq!(size(text), Ok(3 << 19), "{text}");
        }
        for text in ["400G", "400g", "400 Gbit/s", "400Gbps", "400Gb/s", "0.4T", "4e11"] {
            assert_eq!(rate(text), Ok(400_000_000_000), "{text}");
        }
        assert_eq!(percent("75%"), Ok(75));
        for (text, host, port) in [
            ("gpu-17", "gpu-17", DEFAULT_PORT),
            (" tcp://gpu-17:80/ ", "gpu-17", 80),
            ("fd00::1", "fd00::1", DEFAULT_PORT),
            ("[fd00::1]", "fd00::1", DEFAULT_PORT),
            ("[fd00::1]:80", "fd00::1", 80),
        ] {
            assert_eq!(Target::parse(text), Ok(Target(host.into(), port)), "{text}");
        }
    }

    #[test]
    fn rejects_the_rest() {
        assert!(["", "0", "-1", "1.5", "inf", "8X"].iter().all(|text| size(text).is_err()));
        assert!(["400", "50GB/s", "fast", "nan"].iter().all(|text| rate(text).is_err()));
        assert!(
            ["", "a:", "a:0", "a:70000", "a b", "a,b", ":80"].iter().all(|text| Target::parse(text).is_err())
        );
    }
}
