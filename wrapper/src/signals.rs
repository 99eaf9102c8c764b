//! The system calls for signals. No handler is ever set: signals stay blocked, and are taken when we are ready.

use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{mem, ptr};

use rustix::process::Pid;

pub(crate) const TERMINAL_STOPS: [c_int; 3] = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];

/// Signals 1 to 64, a bit each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SignalSet(pub(crate) u64);

impl SignalSet {
    pub(crate) const EMPTY: Self = Self(0);

    pub(crate) fn contains(self, signal: c_int) -> bool {
        self.0 >> (signal - 1) & 1 == 1
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = c_int> {
        (1..=64).filter(move |&signal| self.contains(signal))
    }
}

impl FromIterator<c_int> for SignalSet {
    fn from_iter<I: IntoIterator<Item = c_int>>(signals: I) -> Self {
        Self(signals.into_iter().fold(0, |bits, signal| bits | 1 << (signal - 1)))
    }
}

/// What we were started with and have changed, and the command must start with too.
#[derive(Clone, Copy)]
pub(crate) struct Inherited {
    mask: libc::sigset_t,
    ignored: SignalSet,
}

static PIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

/// Rust ignores SIGPIPE before `main`, so this looks sooner.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn look() {
        PIPE_WAS_IGNORED.store(is_ignored(libc::SIGPIPE), Relaxed);
    }
    look
};

pub(crate) fn block_all() -> Inherited {
    let was_ignored = |&signal: &c_int| match signal {
        libc::SIGPIPE => PIPE_WAS_IGNORED.load(Relaxed),
        _ => is_ignored(signal),
    };
    let ignored = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGPIPE, libc::SIGCHLD]
        .into_iter()
        .filter(was_ignored)
        .collect();
    let mut mask = all();
    // SAFETY: both pointers are to live sets, and the default action is no handler.
    unsafe {
        libc::pthread_sigmask(libc::SIG_SETMASK, &all(), &mut mask);
        // While it is ignored, the kernel throws the command's exit status away.
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
    }
    Inherited { mask, ignored }
}

/// It may be called between fork and exec.
pub(crate) fn unblock_all() {
    // SAFETY: the pointer is to a live set.
    unsafe { libc::pthread_sigmask(libc::SIG_UNBLOCK, &all(), ptr::null_mut()) };
}

impl Inherited {
    pub(crate) fn ignores(&self, signal: c_int) -> bool {
        self.ignored.contains(signal)
    }

    /// It may be called between fork and exec.
    pub(crate) fn restore(&self) {
        // SAFETY: ignoring is no handler, and the pointer is to a live set.
        unsafe {
            for signal in self.ignored.iter() {
                libc::signal(signal, libc::SIG_IGN);
            }
            libc::pthread_sigmask(libc::SIG_SETMASK, &self.mask, ptr::null_mut());
        }
    }
}

/// Takes all pending signals, waiting this long for the first. Those that are about this process are left out.
pub(crate) fn take(mut timeout: Duration) -> SignalSet {
    let next = || {
        let limit = mem::take(&mut timeout);
        let limit = libc::timespec { tv_sec: limit.as_secs() as _, tv_nsec: limit.subsec_nanos().into() };
        // SAFETY: all zeros is a valid siginfo, and each pointer is to a live value.
        unsafe {
            let mut info: libc::siginfo_t = mem::zeroed();
            (libc::sigtimedwait(&all(), &mut info, &limit) > 0).then_some(info)
        }
    };
    // A flood must not keep us here.
    std::iter::from_fn(next).take(256).filter(|info| !is_our_own(info)).map(|info| info.si_signo).collect()
}

/// Our child's news, our CPU limit, or a write of ours that failed.
fn is_our_own(info: &libc::siginfo_t) -> bool {
    // SAFETY: a signal with this code has a sender.
    let is_from_us = info.si_code == libc::SI_USER && unsafe { info.si_pid() } == std::process::id() as i32;
    is_from_us || (info.si_code > 0 && matches!(info.si_signo, libc::SIGCHLD | libc::SIGXCPU))
}

pub(crate) fn send(to: Pid, signal: c_int) {
    // SAFETY: it takes no pointer. rustix has no way to name a real-time signal.
    unsafe { libc::kill(to.as_raw_pid(), signal) };
}

/// Ends or stops this process. It returns once a stopped one is continued.
pub(crate) fn raise_with_default_action(signal: c_int) {
    let mut others = all();
    // SAFETY: the pointers are to live sets, and the default action is no handler.
    unsafe {
        libc::sigdelset(&mut others, signal);
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
        libc::pthread_sigmask(libc::SIG_SETMASK, &others, ptr::null_mut());
        libc::pthread_sigmask(libc::SIG_SETMASK, &all(), ptr::null_mut());
    }
}

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeros is a valid sigaction, and with no new one given the call only reads.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

fn all() -> libc::sigset_t {
    // SAFETY: all zeros is a valid set, and the pointer is to it.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigfillset(&mut set);
        set
    }
}
