//! Starts the program that inspects this process, in such a way that the job does not notice.
//!
//! A child that has called exec sends SIGCHLD, and `wait` reaps it. So our child does not: it only starts the
//! program as its own child, and waits. Both share our memory as threads do, so nothing is copied as in a fork.

use std::ffi::{CString, c_char, c_int, c_uint, c_void};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::{env, ptr};

use ncclscope_journal::NOT_ALLOWED_STATUS;

const DEADLINE_SECONDS: c_uint = 10;
const STACK_BYTES: usize = 64 << 10;
/// Where `close_range` is missing, so many descriptors are closed one by one.
const MAX_DESCRIPTORS: c_int = 1 << 16;

/// The program's path and arguments, and its environment.
pub(crate) struct Helper {
    arguments: Vec<CString>,
    environment: Vec<CString>,
}

/// An inspection under way. It must not be dropped before [`Self::has_ended`], since it holds the children's stacks.
pub(crate) struct Inspection {
    child: libc::pid_t,
    helper: &'static Helper,
    _launch: Box<Launch>,
}

struct Launch {
    arguments: Vec<*const c_char>,
    environment: Vec<*const c_char>,
    job: libc::pid_t,
    /// The child's is the upper half, and the grandchild's the lower.
    stacks: Vec<u128>,
}

impl Helper {
    /// Call it on a thread of the job's, while the job is not changing its environment.
    pub(crate) fn new(program: PathBuf, output: PathBuf) -> Option<Self> {
        let pid = std::process::id().to_string();
        let (program, output) = (program.into_os_string(), output.into_os_string());
        let arguments =
            [program, "agent".into(), "inspect".into(), pid.into(), output, "--if-allowed".into()];
        // Some clusters keep NVIDIA's libraries there.
        let libraries = env::var("LD_LIBRARY_PATH")
            .ok()
            .and_then(|it| CString::new(format!("LD_LIBRARY_PATH={it}")).ok());
        Some(Self {
            arguments: arguments
                .into_iter()
                .map(|it| CString::new(it.into_vec()).ok())
                .collect::<Option<_>>()?,
            environment: Vec::from_iter(libraries),
        })
    }

    /// Call it with all signals blocked, on a thread that outlives the inspection.
    pub(crate) fn start(&'static self) -> Option<Inspection> {
        self.spawn(&self.arguments)
    }

    fn spawn(&'static self, arguments: &'static [CString]) -> Option<Inspection> {
        let pointers = |texts: &[CString]| texts.iter().map(|it| it.as_ptr()).chain([ptr::null()]).collect();
        let mut launch = Box::new(Launch {
            arguments: pointers(arguments),
            environment: pointers(&self.environment),
            job: std::process::id() as libc::pid_t,
            stacks: vec![0; 2 * STACK_BYTES / size_of::<u128>()],
        });
        let stack = launch.stacks.as_mut_ptr_range().end;
        // SAFETY: the stack and the argument live until the child is reaped. With no signal among the flags, none is
        // sent when it ends, and only a wait with `__WCLONE` sees it.
        let child = unsafe { libc::clone(child, stack.cast(), libc::CLONE_VM, (&raw mut *launch).cast()) };
        (child > 0).then_some(Inspection { child, helper: self, _launch: launch })
    }
}

impl Inspection {
    /// Yama lets only ancestors read a process, unless it names one whose descendants may. It keeps one name, and MPI
    /// libraries need theirs. So we give ours only once the helper has been refused, and then start that again.
    pub(crate) fn has_ended(&mut self) -> bool {
        let mut status = 0;
        // SAFETY: the pointer is to a local.
        if unsafe { libc::waitpid(self.child, &mut status, libc::WNOHANG | libc::__WCLONE) } == 0 {
            return false;
        }
        if libc::WEXITSTATUS(status) != NOT_ALLOWED_STATUS {
            return true;
        }
        // SAFETY: it takes no pointer.
        unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::c_ulong::from(std::process::id())) };
        let again = self.helper.arguments.split_last().and_then(|(_, rest)| self.helper.spawn(rest));
        again.map(|again| *self = again).is_none()
    }
}

/// It makes only system calls, because it shares the memory of a process whose locks it must not take.
extern "C" fn child(launch: *mut c_void) -> c_int {
    let mut status = 0;
    // SAFETY: see `Helper::spawn`. The descriptors and the signals' handlers are this process's own copies.
    unsafe {
        // Otherwise it would keep a dead job's memory, sockets and GPU.
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
        if libc::syscall(libc::SYS_close_range, 0, c_uint::MAX, 0) != 0 {
            (0..MAX_DESCRIPTORS).for_each(|descriptor| _ = libc::syscall(libc::SYS_close, descriptor));
        }
        let Launch { job, ref stacks, .. } = *launch.cast::<Launch>();
        if libc::getppid() == job {
            let stack = stacks.as_ptr().add(stacks.len() / 2).cast_mut();
            let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
            libc::clone(grandchild, stack.cast(), flags, launch);
            libc::syscall(libc::SYS_wait4, -1, &raw mut status, 0, 0);
        }
    }
    libc::WEXITSTATUS(status)
}

extern "C" fn grandchild(launch: *mut c_void) -> c_int {
    // SAFETY: as in `child`. All zeros is an empty set of signals, and both lists end with a null.
    unsafe {
        let Launch { arguments, environment, .. } = &*launch.cast::<Launch>();
        let mut alarm: libc::sigset_t = std::mem::zeroed();
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
        libc::signal(libc::SIGALRM, libc::SIG_DFL);
        libc::sigaddset(&mut alarm, libc::SIGALRM);
        libc::sigprocmask(libc::SIG_UNBLOCK, &alarm, ptr::null_mut());
        libc::alarm(DEADLINE_SECONDS);
        libc::execve(arguments[0], arguments.as_ptr(), environment.as_ptr());
    }
    1
}
