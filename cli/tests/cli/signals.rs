//! Under `ncclscope run` a command gets the signals, and ends in the way, that it would with no wrapper.

use std::fs;
use std::io::{BufReader, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{ChildStdout, Command, Stdio};
use std::sync::LazyLock;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group, waitpid};

use crate::{Dist, Running, ends_with, next_line, wait_until};

/// Prints its pid, and then the number of each signal that it gets.
static LISTENER: LazyLock<PathBuf> = LazyLock::new(|| {
    let program = PathBuf::from(format!("{}/listener-{}", env!("CARGO_TARGET_TMPDIR"), std::process::id()));
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/listener.c");
    assert!(Command::new("cc").arg(source).arg("-o").arg(&program).status().unwrap().success());
    program
});

/// The listener under `run`, in a process group of their own.
struct Wrapped {
    run: Running,
    job: Pid,
    witness: Pid,
    heard: BufReader<ChildStdout>,
    _dist: Dist,
}

impl Wrapped {
    fn start(arguments: &[&str]) -> Self {
        let dist = Dist::new();
        let mut command = dist.ncclscope(&["run", LISTENER.to_str().unwrap()]);
        command.args(arguments).process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut run = Running(command.stderr(Stdio::null()).spawn().unwrap());
        let mut heard = BufReader::new(run.0.stdout.take().unwrap());
        let job = Pid::from_raw(next_line(&mut heard).parse().unwrap()).unwrap();
        let witness = wait_until(|| run.children().into_iter().find(|&child| child != job));
        let mut wrapped = Self { run, job, witness, heard, _dist: dist };
        assert_eq!(wrapped.hears(), [0; 0]);
        wrapped
    }

    fn pid(&self) -> Pid {
        Pid::from_child(&self.run.0)
    }

    /// The signals that have come. Whatever is to be forwarded comes before a mark that is sent after it.
    fn hears(&mut self) -> Vec<i32> {
        const MARK: Signal = Signal::POWER;
        self.run.signal(MARK);
        let heard = std::iter::repeat_with(|| next_line(&mut self.heard).parse().unwrap());
        heard.take_while(|&signal| signal != MARK.as_raw()).collect()
    }
}

#[test]
fn a_signal_to_run_alone_reaches_the_command_once() {
    let mut wrapped = Wrapped::start(&[]);
    use Signal as S;
    let signals = [S::HUP, S::INT, S::QUIT, S::ABORT, S::USR1, S::USR2, S::PIPE, S::ALARM, S::TERM, S::XCPU];
    signals.into_iter().for_each(|signal| wrapped.run.signal(signal));
    assert_eq!(wrapped.hears(), signals.map(Signal::as_raw));
}

#[test]
fn a_signal_to_the_process_group_reaches_the_command_once_even_if_it_has_left_the_group() {
    for arguments in [&[][..], &["own-group"], &["own-session"]] {
        let mut wrapped = Wrapped::start(arguments);
        for signal in [Signal::TERM, Signal::INT, Signal::USR1] {
            kill_process_group(wrapped.pid(), signal).unwrap();
            assert_eq!(wrapped.hears(), [signal.as_raw()], "{arguments:?}");
        }
    }
}

#[test]
fn a_signal_to_every_process_as_from_slurm_reaches_the_command_once() {
    let mut wrapped = Wrapped::start(&[]);
    let (run, job, witness) = (wrapped.pid(), wrapped.job, wrapped.witness);
    for order in [[run, job, witness], [witness, job, run]] {
        order.into_iter().for_each(|process| kill_process(process, Signal::USR1).unwrap());
        assert_eq!(wrapped.hears(), [Signal::USR1.as_raw()]);
    }
}

#[test]
fn signals_are_still_forwarded_once_the_witness_is_killed() {
    let mut wrapped = Wrapped::start(&[]);
    kill_process(wrapped.witness, Signal::KILL).unwrap();
    wrapped.run.signal(Signal::TERM);
    assert_eq!(wrapped.hears(), [Signal::TERM.as_raw()]);
}

#[test]
fn ctrl_z_stops_run_with_the_command_and_both_go_on() {
    let mut wrapped = Wrapped::start(&[]);
    kill_process_group(wrapped.pid(), Signal::TSTP).unwrap();
    let (_, status) = waitpid(Some(wrapped.pid()), WaitOptions::UNTRACED).unwrap().unwrap();
    assert_eq!(status.stopping_signal(), Some(Signal::TSTP.as_raw()));
    kill_process_group(wrapped.pid(), Signal::CONT).unwrap();
    assert_eq!(wrapped.hears(), [Signal::CONT.as_raw()]);
    wrapped.run.0.stdin.take().unwrap().write_all(b"end").unwrap();
    assert_eq!(wrapped.run.status(), Some(0));
}

#[test]
fn run_dies_of_the_signal_that_ended_the_command_and_still_writes_its_report() {
    let dist = Dist::new();
    for signal in [Signal::INT, Signal::TERM, Signal::KILL, Signal::PIPE, Signal::SEGV] {
        let script = format!("ulimit -c 0; exec env --default-signal sh -c 'kill -{} $$'", signal.as_raw());
        let status = dist.run(&["--report", "report.json"], &script).output().unwrap().status;
        assert_eq!((status.signal(), status.core_dumped()), (Some(signal.as_raw()), false));
        fs::remove_file(dist.path("report.json")).unwrap();
    }
}

#[test]
fn the_command_starts_with_the_signals_ignored_and_blocked_that_it_would_have_bare() {
    let dist = Dist::new();
    for setting in ["--default-signal", "--ignore-signal=HUP,CHLD,PIPE,INT", "--block-signal=USR1,TERM"] {
        let masks = |wrapper: &[&str]| {
            let mut command = Command::new("env");
            command.current_dir(dist.path("")).arg(setting).args(wrapper);
            let output = command.args(["grep", "^Sig[IB]", "/proc/self/status"]).output().unwrap();
            // glibc keeps signals 32 and 33 for itself.
            let mask = |line: &str| u64::from_str_radix(&line[8..], 16).unwrap() & !(0b11 << 31);
            (output.status.code(), Vec::from_iter(str::from_utf8(&output.stdout).unwrap().lines().map(mask)))
        };
        assert_eq!(masks(&["./ncclscope", "run"]), masks(&[]), "{setting}");
    }
}

#[test]
fn as_a_containers_first_process_run_reaps_orphans() {
    let contained = || {
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--pid", "--fork", "--mount-proc"]);
        command
    };
    if !contained().arg("true").status().unwrap().success() {
        assert!(std::env::var_os("CI").is_none(), "CI must allow PID namespaces");
        return eprintln!("NOT RUN: this test needs user namespaces");
    }
    let dist = Dist::new();
    // A zombie can still be signalled.
    let script =
        "orphan=$(true & echo $!); for _ in $(seq 600); do kill -0 $orphan || kill $$; sleep 0.1; done";
    ends_with(143, contained().arg(dist.path("ncclscope")).args(["run", "sh", "-c", script]));
}
