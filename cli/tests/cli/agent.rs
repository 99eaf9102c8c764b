//! The two containers in a job's pod. Neither may ever fail it.

use std::fs::{self, File, Permissions};
use std::io::{BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{ChildStderr, Command, Stdio};
use std::time::{Duration, Instant};

use ncclscope_protocol::{MAX_REQUEST_BYTES, OBSERVATIONS_PATH, Reply, Request};
use rustix::process::{Pid, Signal, geteuid, kill_process, test_kill_process};

use crate::{BINARY, Dist, PLUGIN, PLUGINS_BYTES, Running, assert_says, ends_with, next_line};

fn request() -> Vec<u8> {
    Request::default().encode()
}

#[test]
fn install_leaves_what_any_user_can_use_and_can_be_repeated() {
    let dist = Dist::new();
    for _ in 0..2 {
        assert_eq!(ends_with(0, &mut dist.ncclscope(&["agent", "install", "volume"])), "");
    }
    let volume = dist.path("volume");
    let mode = |name| fs::metadata(volume.join(name)).unwrap().permissions().mode() & 0o1777;
    assert_eq!((mode(PLUGIN), mode("ncclscope"), mode("journals")), (0o755, 0o755, 0o777));
    assert_eq!(fs::read_to_string(volume.join(PLUGIN)).unwrap(), PLUGINS_BYTES);
    assert_eq!(fs::read_dir(volume).unwrap().count(), 3);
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
    dist: Dist,
}

impl Sidecar {
    fn on(address: &str) -> Self {
        let dist = Dist::new();
        let mut command = dist.ncclscope(&["agent", "serve", "--dir", "journals", "--listen", address]);
        Self::start(&mut command, dist)
    }

    fn start(command: &mut Command, dist: Dist) -> Self {
        let mut child = command.env_remove("NO_COLOR").stderr(Stdio::piped()).spawn().unwrap();
        let log = BufReader::new(child.stderr.take().unwrap());
        Self { process: Running(child), log, dist }
    }

    /// Waits until it listens.
    fn address(&mut self) -> String {
        let line = next_line(&mut self.log);
        line.split_once("listening on ").expect(&line).1.to_owned()
    }

    /// The supervisor's, with those that it has yet to reap.
    fn children(&self) -> Vec<Pid> {
        let pids = fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.process.0.id())).unwrap();
        pids.split_whitespace().map(|pid| Pid::from_raw(pid.parse().unwrap()).unwrap()).collect()
    }

    /// Returns what the supervisor says of it.
    fn kill_agent(&mut self, signal: Signal) -> String {
        kill_process(self.children()[0], signal).unwrap();
        std::iter::repeat_with(|| next_line(&mut self.log)).find(|line| line.contains("WARN")).unwrap()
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
    let (status, body) = post(address, &request());
    assert_eq!(status, 200);
    assert_eq!(Reply::decode(&body).unwrap().after, Request::default().after);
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
fn in_a_pod_that_missed_the_webhook_it_answers_nobody_but_the_bearer_of_a_token_set_by_hand() {
    for (variables, with_the_token) in [(&[][..], 401), (&[("NCCLSCOPE_METRICS_TOKEN", "s3cret")], 200)] {
        let dist = Dist::new();
        let mut command = dist.ncclscope(&["agent", "serve", "--dir", "journals", "--listen", "127.0.0.1:0"]);
        command.env("NCCLSCOPE_POD_NAME", "p").envs(variables.iter().copied());
        let mut sidecar = Sidecar::start(&mut command, dist);
        if variables.is_empty() {
            assert_says(&next_line(&mut sidecar.log), "missed the webhook");
        }
        let address = sidecar.address();
        assert_eq!([ask(&address, "GET /metrics", b"").0, post(&address, &request()).0], [401; 2]);
        assert_eq!(ask(&address, "GET /metrics?token=s3cret", b"").0, with_the_token);
    }
}

#[test]
fn its_log_has_no_colour_codes_in_a_pipe() {
    let line = next_line(&mut Sidecar::on("127.0.0.1:0").log);
    assert_says(&line, " INFO listening on ");
    assert!(!line.contains('\x1b'), "{line:?}");
}

#[test]
fn refuses_garbage_and_oversized_requests_and_goes_on() {
    let mut sidecar = Sidecar::on("127.0.0.1:0");
    let address = sidecar.address();
    assert_eq!(send(&address, b"\x16\x03\x01 not HTTP\r\n\r\n").0, 400);
    for garbage in [&b""[..], b"{}", request().split_last().unwrap().1, &[0x81; MAX_REQUEST_BYTES]] {
        let (status, reason) = post(&address, garbage);
        assert_eq!(status, 400);
        assert_says(&String::from_utf8(reason).unwrap(), "not an ncclscope message");
    }
    assert_eq!(post(&address, &[0; MAX_REQUEST_BYTES + 1]).0, 413);
    assert_eq!(ask(&address, "POST /v1/observations", &request()).0, 404);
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
    let (address, agent) = (sidecar.address(), sidecar.children()[0]);
    assert_answers(&address);
    sidecar.process.signal(Signal::TERM);
    assert_says(&next_line(&mut sidecar.log), "stopping");
    assert_answers(&address);
    assert_eq!(sidecar.process.status(), Some(0));
    assert!(test_kill_process(agent).is_err(), "the agent was not waited for");
}

#[test]
fn stops_on_sigterm_though_no_collector_comes_and_a_client_dawdles() {
    let mut sidecar = Sidecar::on("127.0.0.1:0");
    let mut client = TcpStream::connect(sidecar.address()).unwrap();
    client.write_all(b"POST /v1/obs").unwrap();
    sidecar.process.signal(Signal::TERM);
    assert_eq!(sidecar.process.status(), Some(0));
}

#[test]
fn an_agent_that_ends_is_replaced_under_the_same_supervisor() {
    let mut sidecar = Sidecar::on("127.0.0.1:0");
    sidecar.address();
    for (signal, words) in [
        (Signal::KILL, "(SIGKILL)), and starts again in 100ms"),
        (Signal::TERM, "(exit status: 0), and starts again in 200ms"),
    ] {
        assert_says(&sidecar.kill_agent(signal), words);
        assert_answers(&sidecar.address());
        assert_eq!(sidecar.children().len(), 1);
    }
    assert_eq!(sidecar.process.0.try_wait().unwrap(), None);
    let threads = fs::read_dir(format!("/proc/{}/task", sidecar.process.0.id())).unwrap();
    assert_eq!(threads.count(), 1);
}

#[test]
fn outlasts_an_agent_that_cannot_start_and_still_stops_on_sigterm() {
    let mut sidecar = Sidecar::on("127.0.0.1:0");
    sidecar.address();
    fs::remove_file(sidecar.dist.path("ncclscope")).unwrap();
    sidecar.kill_agent(Signal::KILL);
    assert_says(&next_line(&mut sidecar.log), "cannot start the agent");
    sidecar.process.signal(Signal::TERM);
    assert_eq!(sidecar.process.status(), Some(0));
}

#[test]
fn the_agent_dies_with_its_supervisor() {
    let mut sidecar = Sidecar::on("127.0.0.1:0");
    sidecar.address();
    let agent = sidecar.children()[0];
    sidecar.process.signal(Signal::KILL);
    let status = || fs::read_to_string(format!("/proc/{}/status", agent.as_raw_pid()));
    wait_until(|| status().ok().is_none_or(|status| status.contains("(zombie)")));
}

#[test]
fn a_child_that_it_did_not_start_is_reaped_and_not_taken_for_the_agent() {
    let (dist, mut command) = (Dist::new(), Command::new("sh"));
    let script = r#"sleep 60 & exec "$0" agent serve --dir journals --listen 127.0.0.1:0"#;
    command.args(["-c", script]).arg(dist.path("ncclscope")).current_dir(dist.path(""));
    let mut sidecar = Sidecar::start(&mut command, dist);
    sidecar.address();
    let [orphan, agent] = sidecar.children()[..] else { panic!("not two children") };
    kill_process(orphan, Signal::KILL).unwrap();
    wait_until(|| sidecar.children() == [agent]);
    sidecar.process.signal(Signal::TERM);
    assert_says(&next_line(&mut sidecar.log), "stopping");
}

#[track_caller]
fn wait_until(holds: impl Fn() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(30), "it never happened");
        std::thread::sleep(Duration::from_millis(5));
    }
}
