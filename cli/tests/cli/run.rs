//! `ncclscope run` leaves the command as it would be without us.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::BufReader;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::process::{Signal, kill_process};

use crate::{Dist, PLUGIN, Running, assert_says, ends_with, next_line, wait_until};

#[test]
fn exit_status_is_the_commands() {
    let dist = Dist::new();
    for (script, status) in [("true", 0), ("exit 3", 3), ("exit 255", 255)] {
        ends_with(status, &mut dist.run(&[], script));
    }
}

#[test]
fn input_and_output_pass_through_byte_for_byte() {
    let (dist, bytes) = (Dist::new(), b"no text: \xff\0\r\nand no last newline");
    fs::write(dist.path("input"), bytes).unwrap();
    let input = File::open(dist.path("input")).unwrap();
    let output = dist.run(&[], "cat; echo its own >&2").stdin(input).output().unwrap();
    assert_eq!(output.stdout, bytes);
    assert!(String::from_utf8(output.stderr).unwrap().lines().any(|line| line == "its own"));
}

#[test]
fn arguments_are_the_commands_even_if_they_look_like_ours() {
    let dist = Dist::new();
    let mut command = dist.ncclscope(&["run", "printf", "%s|", "--report", "a b", "--", "--help"]);
    let output = command.arg(OsStr::from_bytes(b"\xff")).output().unwrap();
    assert_eq!(output.stdout, b"--report|a b|--|--help|\xff|");
}

#[test]
fn command_gets_our_plugin_and_a_folder_that_goes_when_it_ends() {
    let dist = Dist::new();
    let script = r#"test -w "$NCCL_SCOPE_DIR" && printf '%s\n' "$NCCL_PROFILER_PLUGIN" "$NCCL_SCOPE_DIR""#;
    let script = &format!("unset LD_LIBRARY_PATH; {script}");
    let output = dist.run(&[], script).env("NCCL_PROFILER_PLUGIN", "other.so").output().unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    let (plugin, journals) = printed.trim_end().split_once('\n').unwrap();
    assert_eq!(Path::new(plugin), dist.path(PLUGIN));
    assert!(!Path::new(journals).exists());
    assert_says(&String::from_utf8(output.stderr).unwrap(), "replaces NCCL_PROFILER_PLUGIN=other.so");
}

#[test]
fn the_plugin_is_given_by_name_after_the_jobs_own_libraries_unless_its_folder_has_others() {
    let dist = Dist::new();
    let printed = || {
        let output = dist.ncclscope(&["run", "env"]).env("LD_LIBRARY_PATH", "/own").output().unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        ["NCCL_PROFILER_PLUGIN=", "LD_LIBRARY_PATH="]
            .map(|name| text.lines().find_map(|line| line.strip_prefix(name)).unwrap().to_owned())
    };
    let plugin = dist.path(PLUGIN);
    assert_eq!(printed(), [PLUGIN.into(), format!("/own:{}", plugin.parent().unwrap().display())]);
    std::fs::write(dist.path("libz.so.1"), "").unwrap();
    assert_eq!(printed(), [plugin.to_str().unwrap(), "/own"]);
}

#[test]
fn the_folder_is_private_and_goes_even_if_run_is_killed() {
    for kills_witness in [false, true] {
        let dist = Dist::new();
        let mut command = dist.run(&[], "echo $NCCL_SCOPE_DIR; echo $$; read -r line; echo still here");
        let mut run = Running(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        let (input, mut output) = (run.0.stdin.take(), BufReader::new(run.0.stdout.take().unwrap()));
        let (folder, job) = (PathBuf::from(next_line(&mut output)), next_line(&mut output));
        ends_with(0, &mut dist.run(&[], "true"));
        assert_eq!(folder.metadata().expect("another run leaves it alone").mode() & 0o777, 0o700);

        let witness = wait_until(|| run.children().into_iter().find(|it| it.as_raw_pid().to_string() != job));
        if kills_witness {
            kill_process(witness, Signal::KILL).unwrap();
        }
        run.signal(Signal::KILL);
        run.status();
        if kills_witness {
            ends_with(0, &mut dist.run(&[], "true"));
        }
        wait_until(|| (!folder.exists()).then_some(()));
        drop(input);
        assert_eq!(next_line(&mut output), "still here");
    }
}

#[test]
fn standard_error_that_is_closed_or_unread_costs_neither_status_nor_report() {
    let dist = Dist::new();
    let script = r#"cd "$0"; exec ./ncclscope run --report closed.json sh -c 'exit 3' 2>&-"#;
    ends_with(3, Command::new("sh").args(["-c", script]).arg(dist.path("")));
    let (_, unread) = std::io::pipe().unwrap();
    ends_with(3, dist.run(&["--report", "unread.json"], "exit 3").stderr(unread));
    assert!(dist.path("closed.json").exists() && dist.path("unread.json").exists());
}

#[test]
fn command_that_cannot_run_gets_the_status_that_a_shell_gives() {
    let dist = Dist::new();
    fs::write(dist.path("train.py"), "").unwrap();
    for (command, status) in [("./no-such-command", 127), ("./train.py", 126)] {
        let said = ends_with(status, &mut dist.ncclscope(&["run", command]));
        assert_says(&said, &format!("cannot run {command}"));
        assert!(!said.contains("NCCL"), "{said}");
    }
    assert_says(&ends_with(2, &mut dist.ncclscope(&["run", "--"])), "<COMMAND>");
}

#[test]
fn command_that_cannot_run_leaves_an_earlier_report_alone() {
    let dist = Dist::new();
    fs::write(dist.path("report.json"), "earlier").unwrap();
    ends_with(127, &mut dist.ncclscope(&["run", "--report", "report.json", "./no-such-command"]));
    assert_eq!(fs::read_to_string(dist.path("report.json")).unwrap(), "earlier");
}

#[test]
fn bad_durations_are_refused_before_the_job() {
    let dist = Dist::new();
    for (flag, advice) in [
        ("--slow-for=10", "give a unit, as in 10s"),
        ("--slow-for=0s", "more than zero"),
        ("--stall-after=-1m", "write a time such as"),
        ("--stall-after=soon", "write a time such as"),
    ] {
        assert_says(&dist.refusal(&[flag], 2), advice);
    }
}

#[test]
fn nvtx_is_asked_of_the_plugin_only_with_the_flag() {
    let dist = Dist::new();
    for (flags, expected) in [(&["--nvtx"][..], "1\n"), (&[], "\n")] {
        let output = dist.run(flags, "echo $NCCL_SCOPE_NVTX").env_remove("NCCL_SCOPE_NVTX").output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), expected);
    }
}

#[test]
fn a_trace_needs_a_json_file_of_its_own() {
    let dist = Dist::new();
    let [page, data] = ["t.html", "t.json"].map(|name| dist.path(name).to_str().unwrap().to_owned());
    assert_says(&ends_with(125, &mut dist.run(&["--trace", &page], "true")), "ends in .json");
    assert_says(&ends_with(125, &mut dist.run(&["--trace", &data, "--report", &data], "true")), "its own");
    ends_with(0, &mut dist.run(&["--trace", &data], "true"));
    let trace: serde_json::Value = serde_json::from_slice(&fs::read(data).unwrap()).unwrap();
    assert_eq!(trace["ncclscope"]["version"], 1);
}
