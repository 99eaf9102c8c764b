//! `ncclscope report`, and what `run` puts in a report however the job ends.

use std::fs::{self, File};
use std::io::{BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};
use std::time::Duration;

use ncclscope_report::Report;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::{Dist, Running, assert_says, ends_with, next_line};

const SAMPLE: &str = include_str!("samples/report-v1.json");

fn read(dist: &Dist, name: &str) -> Option<Report> {
    Some(Report::from_json(&fs::read(dist.path(name)).ok()?).unwrap())
}

fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A job that has begun, in a process group of its own, and that goes on until its input closes.
fn waiting(mut command: Command) -> Running {
    command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut running = Running(command.spawn().unwrap());
    assert_eq!(next_line(&mut BufReader::new(running.0.stdout.take().unwrap())), "ready");
    running
}

#[test]
fn json_becomes_a_page_under_the_name_given_or_its_own() {
    let dist = Dist::new();
    fs::write(dist.path("run.1.json"), SAMPLE.replace("leaf-7", r"\u001b[2J")).unwrap();
    let verdict = printed(&mut dist.ncclscope(&["report", "run.1.json"]));
    assert!(verdict.starts_with("Links that share switch= [2J ran at 964 Mbit/s"), "{verdict:?}");
    printed(
        dist.ncclscope(&["report", "-", "-o", "other.HTML"])
            .stdin(File::open(dist.path("run.1.json")).unwrap()),
    );
    let [own, other] = ["run.1.html", "other.HTML"].map(|name| fs::read_to_string(dist.path(name)).unwrap());
    assert!(own.starts_with("<!doctype html>") && own == other);
}

#[test]
fn a_bundle_has_the_report_without_its_credentials_or_unknown_fields() {
    let dist = Dist::new();
    let planted =
        SAMPLE.replace("leaf-7", "https://me:s3cret@leaf-7").replacen('{', r#"{"env": ["KEY=s3cret"],"#, 1);
    fs::write(dist.path("job.json"), planted).unwrap();
    for (arguments, name) in [(&["--bundle"][..], "job.tar.gz"), (&["-o", "ticket.TGZ"], "ticket.TGZ")] {
        printed(dist.ncclscope(&["report", "job.json"]).args(arguments));
        let tar = |verb| printed(Command::new("tar").arg(verb).arg(dist.path(name)));
        assert_eq!(
            tar("-tzf").replace("ncclscope-bundle/", ""),
            "summary.txt\nreport.html\nreport.json\nranks.csv\n"
        );
        let all = tar("-xzOf");
        assert!(all.contains("https://[redacted]leaf-7") && !all.contains("s3cret"));
    }
    let mut as_a_page = dist.ncclscope(&["report", "job.json", "--bundle", "-o", "job.html"]);
    assert_says(&ends_with(1, &mut as_a_page), "ends in .tar.gz");
}

#[test]
fn the_first_run_is_held_against_the_second() {
    let dist = Dist::new();
    fs::write(dist.path("slow.json"), SAMPLE).unwrap();
    fs::write(dist.path("good.json"), SAMPLE.replace("964000000}", "1930000000}")).unwrap();
    let said = printed(&mut dist.ncclscope(&["report", "slow.json", "--against", "good.json"]));
    assert_says(
        &said,
        "slower than good.json. Link node3 → node0 went from 1.93 Gbit/s to 964 Mbit/s (-50%).",
    );
    assert!(!dist.path("slow.html").exists());
    printed(&mut dist.ncclscope(&["report", "good.json", "--against", "slow.json", "-o", "both.json"]));
    assert_eq!(read(&dist, "both.json").unwrap().comparison.unwrap().faster.len(), 1);
    let mut onto_it = dist.ncclscope(&["report", "good.json", "--against", "slow.json", "-o", "./slow.json"]);
    assert_says(&ends_with(1, &mut onto_it), "would replace slow.json");
}

#[test]
fn a_bad_file_is_named_with_the_cause_and_an_earlier_page_stays() {
    let dist = Dist::new();
    for (name, text) in
        [("good.json", SAMPLE), ("cut.json", &SAMPLE[..500]), ("foreign.json", "{}"), ("job.html", "earlier")]
    {
        fs::write(dist.path(name), text).unwrap();
    }
    for (arguments, cause) in [
        (&["cut.json"][..], "cut.json: it is cut short"),
        (
            &["good.json", "--against", "foreign.json"],
            "foreign.json: it is JSON, but not an ncclscope report",
        ),
        (&["/dev/zero"], "it is over 64 MiB"),
        (&["absent.json"], "cannot read absent.json: No such file"),
        (&["good.json", "-n", "team"], "good.json is taken for a file"),
        (&["llama", "--kubeconfig", "absent"], "Set KUBECONFIG"),
        (&["--prometheus", "ftp://me:secret@localhost", "--job", "a"], "only http and https"),
    ] {
        let said = ends_with(1, dist.ncclscope(&["report", "-o", "job.html"]).args(arguments));
        assert_says(&said, cause);
        assert!(!said.contains("secret"), "{said}");
    }
    assert_eq!(fs::read_to_string(dist.path("job.html")).unwrap(), "earlier");
    assert_says(&ends_with(2, &mut dist.ncclscope(&["report", "--prometheus", "localhost"])), "--job");
    assert_says(&ends_with(2, &mut dist.ncclscope(&["report", "--listen"])), "--prometheus");
}

#[test]
fn a_refused_token_is_named_as_the_cause_and_never_shown() {
    let (dist, server) = (Dist::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("http://{}", server.local_addr().unwrap());
    let asked = std::thread::spawn(move || {
        let (mut stream, mut request) = (server.accept().unwrap().0, [0; 4096]);
        let length = stream.read(&mut request).unwrap();
        stream.write_all(b"HTTP/1.1 401 Unauthorized\r\ncontent-length: 0\r\n\r\n").unwrap();
        String::from_utf8_lossy(&request[..length]).into_owned()
    });
    fs::write(dist.path("token"), "expired\n").unwrap();
    let flags = ["report", "--prometheus", &url, "--job", "a", "--prometheus-token-file", "token"];
    let said = ends_with(1, &mut dist.ncclscope(&flags));
    assert_says(&said, "refused us (401 Unauthorized): check the token");
    assert!(asked.join().unwrap().contains("Bearer expired") && !said.contains("expired"));
}

#[test]
fn a_job_that_is_killed_or_interrupted_gets_its_report() {
    let dist = Dist::new();
    let killed = dist.run(&["--report", "killed.html"], "kill -KILL $$").output().unwrap();
    assert_eq!(killed.status.signal(), Some(9));
    assert_says(&fs::read_to_string(dist.path("killed.html")).unwrap(), r#""signal":9"#);

    // Ctrl-C goes to the whole group.
    let script = "echo ready; exec cat";
    let mut running = waiting(dist.ncclscope(&[
        "run",
        "--report",
        "r.json",
        "env",
        "--default-signal",
        "sh",
        "-c",
        script,
    ]));
    let _open = running.0.stdin.take();
    kill_process_group(Pid::from_child(&running.0), Signal::INT).unwrap();
    assert_eq!(running.0.wait().unwrap().signal(), Some(2));
    let job = read(&dist, "r.json").unwrap().job.unwrap();
    assert_eq!((job.signal, job.is_running), (Some(2), false));
}

#[test]
fn a_recent_report_with_the_jobs_resources_outlives_our_own_death() {
    let dist = Dist::new();
    let library = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/nvml.c");
    ends_with(
        0,
        Command::new("cc").args(["-shared", "-fPIC", library, "-o"]).arg(dist.path("libnvidia-ml.so.1")),
    );
    let script = r#"held=$(head -c 30000000 /dev/zero | tr '\0' x); echo ready; read -r _"#;
    let mut command = dist.run(&["--report", "r.json"], script);
    command.env("LD_LIBRARY_PATH", dist.path(""));
    let mut running = waiting(command);
    let figure = |name: &str| {
        let report = read(&dist, "r.json")?;
        report.segments[0].statistics.iter().find(|it| it.series == name).map(|it| it.max.0)
    };
    let has_all = || figure("memory") > Some(3e7) && figure("cpu") > Some(0.0) && figure("gpu_0").is_some();
    assert!(
        (0..1200).any(|_| (std::thread::sleep(Duration::from_millis(100)), has_all()).1),
        "no draft came"
    );
    running.signal(Signal::KILL);
    assert_eq!(running.status(), None);

    assert_eq!(["gpu_0", "gpu_1", "gpu_1_memory"].map(figure), [Some(93.0), None, Some(2000.0)]);
    let job = read(&dist, "r.json").unwrap().job.unwrap();
    assert_eq!((job.is_running, job.gpus, job.gpu_model.as_deref()), (true, Some(2), Some("NVIDIA H200")));
}
