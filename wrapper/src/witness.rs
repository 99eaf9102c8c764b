//! An idle copy of this program that receives whatever signals the command does, and says which when asked.
//!
//! To be signalled like the command it must look like it: it joins the command's process group, has the command's
//! arguments for `pkill -f`, and does not have our name.

use std::env;
use std::ffi::{CStr, OsStr, OsString};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, getpgid, getpgrp, setpgid};

use crate::signals::{self, SignalSet};

const NAME: &CStr = c"signal-witness";
/// Holds the wrapper's note, and so tells a process that it is the witness.
const VARIABLE: &str = "NCCLSCOPE_WITNESS";
/// A witness that is stopped, or far behind, must not hold signals up.
const REPLY_TIMEOUT: Duration = Duration::from_secs(1);

/// The wrapper's end. The witness ends when this is dropped.
pub(crate) struct Witness {
    /// `None` once it has been reaped, when its pid may be another's.
    process: Option<Child>,
    pid: Pid,
    socket: UnixStream,
    owes_reply: bool,
}

impl Witness {
    /// It inherits our mask, and so blocks every signal from its first instruction.
    pub(crate) fn start(beside: &Command, note: &OsStr) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_read_timeout(Some(REPLY_TIMEOUT))?;
        let process = Command::new(env::current_exe()?)
            .arg0(OsStr::from_bytes(NAME.to_bytes()))
            .arg(beside.get_program())
            .args(beside.get_args())
            .env(VARIABLE, note)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self { pid: Pid::from_child(&process), process: Some(process), socket, owes_reply: false })
    }

    pub(crate) fn pid(&self) -> Pid {
        self.pid
    }

    /// What it has received since it last replied.
    pub(crate) fn take_signals(&mut self, command: Pid) -> SignalSet {
        let mut reply = [0; 8];
        self.owes_reply =
            self.owes_reply || self.socket.write_all(&command.as_raw_pid().to_ne_bytes()).is_ok();
        self.owes_reply &= self.socket.read_exact(&mut reply).is_err();
        SignalSet(u64::from_ne_bytes(reply))
    }

    /// For one that has ended and been reaped.
    pub(crate) fn forget(mut self) {
        self.process = None;
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        if let Some(process) = &mut self.process {
            let _ = process.kill().and_then(|()| process.wait());
        }
    }
}

/// `main` calls this first. In a witness it returns only if the wrapper was killed, with the wrapper's note.
pub fn serve_if_witness() -> Option<OsString> {
    let note = env::var_os(VARIABLE)?;
    let _ = rustix::thread::set_name(NAME);
    let _ = serve();
    Some(note)
}

fn serve() -> io::Result<()> {
    let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    loop {
        let mut command = [0; 4];
        socket.read_exact(&mut command)?;
        // A command may leave the group, as `timeout` does. If it has left the session, we can only leave too.
        if let Ok(group) = getpgid(Pid::from_raw(i32::from_ne_bytes(command)))
            && group != getpgrp()
        {
            let _ = setpgid(None, Some(group)).or_else(|_| setpgid(None, None));
        }
        socket.write_all(&signals::take(Duration::ZERO).0.to_ne_bytes())?;
    }
}
