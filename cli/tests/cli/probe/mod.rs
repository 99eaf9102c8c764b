//! `ncclscope probe` on loopback. What needs a real link is in e2e/tests/links.rs.

mod import;
mod nccl;
mod tcp;

use std::io::BufReader;
use std::net::SocketAddr;
use std::process::{ChildStderr, Command, Stdio};

use ncclscope_probe::{NODE_VARIABLE, SECRET_VARIABLE, Secret};
use serde_json::Value;

use crate::{BINARY, Running, next_line};

const SECRET: &str = "a secret for the tests";

fn secret() -> Secret {
    Secret::new(SECRET).unwrap()
}

fn probe(arguments: &[&str]) -> Command {
    let mut command = Command::new(BINARY);
    command.arg("probe").args(arguments).env(SECRET_VARIABLE, SECRET).env_remove(NODE_VARIABLE);
    command
}

/// A short measurement.
fn against(peer: SocketAddr, flags: &[&str]) -> Command {
    probe(&[&[&peer.to_string(), "--quick", "--stream-for", "100ms"], flags].concat())
}

/// What a command that must succeed prints.
#[track_caller]
fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn json(command: &mut Command) -> Value {
    serde_json::from_str(&printed(command.args(["--format", "json"]))).unwrap()
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}

struct Listening {
    process: Running,
    address: SocketAddr,
    /// What it told the user to run.
    advice: String,
    said: BufReader<ChildStderr>,
}

impl Listening {
    fn start(adjust: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let mut command = probe(&["listen", "--address", "127.0.0.1", "--port", "0"]);
        let mut process = Running(adjust(&mut command).stderr(Stdio::piped()).spawn().unwrap());
        let mut said = BufReader::new(process.0.stderr.take().unwrap());
        next_line(&mut said);
        let advice = next_line(&mut said);
        Self { process, address: advice.rsplit(' ').next().unwrap().parse().unwrap(), advice, said }
    }
}
