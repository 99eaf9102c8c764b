//! The two containers in a job's pod. Neither may ever fail it.

use std::fs::{self, File, Permissions};
use std::io::{BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{ChildStderr, Command, Stdio};

use ncclscope_model::{MAX_REQUEST_BYTES, OBSERVATIONS_PATH, Reply, Request};
use rustix::process::{Signal, geteuid};

use crate::formats::REQUEST;
use crate::{BINARY, Dist, PLUGIN, PLUGINS_BYTES, Running, assert_says, ends_with, next_line};

#[test]
fn install_leaves_what_any_user_can_use_and_can_be_repeated() {
    let dist = Dist::new();
    for _ in 0..2 {
        assert_eq!(ends_with(0, &mut dist.ncclscope(&["agent", "install", "volume"])), "");
    }
    let volume = dist.path("volume");
    let mode = |name| fs::metadata(volume.join(name)).unwrap().permissions().mode() & 0o1777;
    assert_eq!((mode(PLUGIN), mode("journals")), (0o755, 0o777));
    assert_eq!(fs::read_to_string(volume.join(PLUGIN)).unwrap(), PLUGINS_BYTES);
    assert_eq!(fs::read_dir(volume).unwrap().count(), 2);
}

#[test]
fn install_on_a_read_only_volume_says_so_and_lets_the_pod_start() {
    let volume = tempfile::tempdir().unwrap();
    fs::set_permissions(&volume, Permissions::from_mode(0o555)).unwrap();
    // Root can write anywhere, and another user may have no path to the checkout.
    let mut command = Command::new("/proc/self/fd/0");
    command.stdin(File::open(BINARY).unwrap()).args(["agent", "install"]).arg(volume.path());
    if geteuid().is_root() {
        command.uid(65532);
    }
    let said = ends_with(0, &mut command);
    assert_says(&said, "this pod will not be profiled");
    assert_says(&said, "Permission denied");
    assert_eq!(fs::read_dir(&volume).unwrap().count(), 0);
}

struct Sidecar {
    process: Running,
    log: BufReader<ChildStderr>,
    _dist: Dist,
}

impl Sidecar {
    fn on(address: &str) -> Self {
        let dist = Dist::new();
        let mut command = dist.ncclscope(&["agent", "serve", "--dir", "journals", "--listen", address]);
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let log = BufReader::new(child.stderr.take().unwrap());
        Self { process: Running(child), log, _dist: dist }
    }

    /// Waits until it listens.
    fn address(&mut self) -> String {
        let line = next_line(&mut self.log);
        line.split_once("listening on ").expect(&line).1.to_owned()
    }
}

/// The status and the body of the answer.
fn ask(address: &str, route: &str, body: &[u8]) -> (u16, Vec<u8>) {
    let head = format!(
        "{route} HTTP/1.1\r\nHost: agent\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    send(address, &[head.as_bytes(), body].concat())
}

fn send(address: &str, bytes: &[u8]) -> (u16, Vec<u8>) {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), Vec::new());
    // A refusal may come, and the connection be reset, before all is sent.
    let _ = stream.write_all(bytes);
    let _ = stream.read_to_end(&mut answer);
    let body = answer.windows(4).position(|bytes| bytes == b"\r\n\r\n").expect("an answer") + 4;
    (String::from_utf8_lossy(&answer[9..12]).parse().unwrap(), answer.split_off(body))
}

fn post(address: &str, body: &[u8]) -> (u16, Vec<u8>) {
    ask(address, &format!("POST {OBSERVATIONS_PATH}"), body)
}

#[track_caller]
fn assert_answers(address: &str) {
    let (status, body) = post(address, REQUEST);
    assert_eq!(status, 200);
    assert_eq!(Reply::decode(&body).unwrap().after, Request::decode(REQUEST).unwrap().after);
}

#[test]
fn serves_metrics_before_there_is_a_folder() {
    let mut sidecar = Sidecar::on("127.0.0.1:0");
    let (status, page) = ask(&sidecar.address(), "GET /metrics", b"");
    let page = String::from_utf8(page).unwrap();
    assert_eq!(status, 200);
    for line in ["\nncclscope_processes 0\n", "\nncclscope_lost_records_total 0\n", "\n# EOF\n"] {
        assert_says(&page, line);
    }
}

#[test]
fn refuses_garbage_and_oversized_requests_and_goes_on() {
    let mut sidecar = Sidecar::on("127.0.0.1:0");
    let address = sidecar.address();
    assert_eq!(send(&address, b"\x16\x03\x01 not HTTP\r\n\r\n").0, 400);
    for garbage in [&b""[..], b"{}", &REQUEST[..REQUEST.len() - 1], &[0x81; MAX_REQUEST_BYTES]] {
        let (status, reason) = post(&address, garbage);
        assert_eq!(status, 400);
        assert_says(&String::from_utf8(reason).unwrap(), "not an ncclscope message");
    }
    assert_eq!(post(&address, &[0; MAX_REQUEST_BYTES + 1]).0, 413);
    assert_eq!(ask(&address, "POST /v2/observations", REQUEST).0, 404);
    assert_answers(&address);
}

#[test]
fn waits_for_a_port_that_is_taken() {
    let squatter = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = squatter.local_addr().unwrap().to_string();
    let mut sidecar = Sidecar::on(&address);
    assert_says(&next_line(&mut sidecar.log), &format!("cannot listen on {address}"));
    drop(squatter);
    assert_eq!(sidecar.address(), address);
    assert_answers(&address);
}

#[test]
fn answers_one_last_collection_after_sigterm() {
    let mut sidecar = Sidecar::on("127.0.0.1:0");
    let address = sidecar.address();
    assert_answers(&address);
    sidecar.process.signal(Signal::TERM);
    assert_says(&next_line(&mut sidecar.log), "stopping");
    assert_answers(&address);
    assert_eq!(sidecar.process.status(), Some(0));
}

#[test]
fn stops_on_sigterm_though_no_collector_comes_and_a_client_dawdles() {
    let mut sidecar = Sidecar::on("127.0.0.1:0");
    let mut client = TcpStream::connect(sidecar.address()).unwrap();
    client.write_all(b"POST /v1/obs").unwrap();
    sidecar.process.signal(Signal::TERM);
    assert_eq!(sidecar.process.status(), Some(0));
}
