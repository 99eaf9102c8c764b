//! Runs a program to its end. A failure becomes an error that quotes the command and what it said.

use std::io::Write;
use std::process::{Command, Output, Stdio};
use std::thread;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::interrupt;

/// Ways to run a [`Command`] that must succeed. Each returns its standard output.
pub trait Run {
    /// Runs it with no input.
    fn run(&mut self) -> Result<String>;

    /// Runs it with `input` on its standard input.
    fn run_with(&mut self, input: &str) -> Result<String>;

    /// Runs it, and parses what it printed.
    fn json(&mut self) -> Result<Value> {
        let printed = self.run()?;
        serde_json::from_str(&printed).with_context(|| format!("this is not JSON: {printed}"))
    }
}

impl Run for Command {
    fn run(&mut self) -> Result<String> {
        let output = self.stdin(Stdio::null()).output();
        stdout_of(self, output)
    }

    fn run_with(&mut self, input: &str) -> Result<String> {
        let child = self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let output = child.and_then(|mut child| {
            let stdin = child.stdin.take();
            thread::scope(|scope| {
                // A program that stops reading tells why through its status.
                scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(input.as_bytes())));
                child.wait_with_output()
            })
        });
        stdout_of(self, output)
    }
}

fn stdout_of(command: &Command, output: std::io::Result<Output>) -> Result<String> {
    interrupt::check()?;
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let line = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
    let Output { status, stdout, stderr } = output.with_context(|| format!("cannot run `{line}`"))?;
    ensure!(status.success(), "`{line}` failed ({status}): {}", String::from_utf8_lossy(&stderr).trim_end());
    Ok(String::from_utf8(stdout)?)
}
