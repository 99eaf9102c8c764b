//! How the demo speaks: a heading for each step, with the time so far, and indented text under it.

use std::io::{IsTerminal, stdout};
use std::time::Instant;

use anyhow::Result;
use ncclscope_e2e::{Kube, Run};

pub(crate) struct Narrator {
    began: Instant,
    has_styles: bool,
}

impl Narrator {
    pub(crate) fn new() -> Self {
        let is_plain = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        Self { began: Instant::now(), has_styles: stdout().is_terminal() && !is_plain }
    }

    pub(crate) fn step(&self, title: &str) {
        let seconds = self.began.elapsed().as_secs();
        let (bold, plain) = if self.has_styles { ("\x1b[1m", "\x1b[0m") } else { ("", "") };
        println!("\n[{}:{:02}] {bold}{title}{plain}", seconds / 60, seconds % 60);
    }

    pub(crate) fn say(&self, text: &str) {
        text.lines().for_each(|line| println!("    {line}"));
    }

    /// Shows a `kubectl` command, and what it prints.
    pub(crate) fn kubectl(&self, kube: &Kube, arguments: &[&str]) -> Result<()> {
        let printed = kube.kubectl(arguments).run()?;
        self.say(&format!("$ kubectl {}\n{printed}", arguments.join(" ")));
        Ok(())
    }
}
