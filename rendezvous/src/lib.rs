//! How the tasks of one job find each other, and what they say.
//!
//! ```text
//! task 0:     Meeting::open ─→ a port, and a private file with its address and a new secret
//! each other: Meeting::call ─→ TLS in which both ends prove the secret ─→ Hello, and then messages
//! ```
//!
//! A launcher's variables say only which job a task is in. Anyone can read or guess them, so they prove nothing.

#![forbid(unsafe_code)]

mod contact;
mod frames;
mod launch;
mod meeting;
pub mod messages;
pub mod slurm;
mod tls;

pub use frames::{Stream, receive, send};
pub use launch::{Flags, Launch, Tasks};
pub use meeting::{Address, Caller, Host, Meeting, accept};
pub use tls::{SECRET_VARIABLE, Secret};

/// Looks a variable up. An empty one is none.
pub type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// This process's [`Variables`].
pub fn environment(name: &str) -> Option<String> {
    // A step that is started from an interactive shell inherits this, but has no terminal.
    if name == slurm::PTY_VARIABLE && std::fs::File::open("/dev/tty").is_err() {
        return None;
    }
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// As the kernel has it. `HOSTNAME` may have come from the machine that the job was submitted on.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

#[cfg(test)]
fn variables(text: &str) -> impl Fn(&str) -> Option<String> {
    move |name| text.split(' ').rev().find_map(|it| Some(it.strip_prefix(name)?.strip_prefix('=')?.into()))
}
