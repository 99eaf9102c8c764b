//! `run`'s ways out for metrics: refused before the job if they cannot work, and never in its way after.

use std::fs;
use std::net::TcpListener;

use crate::{Dist, assert_says, ends_with};

#[test]
fn an_output_that_cannot_work_is_refused_before_the_job_starts() {
    let (dist, taken) = (Dist::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let taken = taken.local_addr().unwrap().to_string();
    for (flags, status, words) in [
        (["--listen", &taken], 125, "--listen: cannot listen on 127.0.0.1:"),
        (["--listen", "127.0.0.1"], 2, "write an address and a port"),
        (["--textfile", "ncclscope/metrics"], 125, "--textfile: cannot write metrics in ncclscope/metrics"),
        (["--otlp", "grpc://127.0.0.1:1"], 125, "--otlp: we push only over HTTP or HTTPS"),
        (["--job", &"x".repeat(1025)], 125, "label job_name is longer than 1024 bytes"),
        (["--interval", "1h"], 2, "it must be from 500ms to 5m"),
        (["--compatibility", "comma"], 2, "inspector, mosaic, none"),
    ] {
        assert_says(&dist.refusal(&flags, status), words);
    }
}

#[test]
fn a_collector_that_never_answers_changes_neither_the_jobs_status_nor_the_textfile() {
    let (dist, collector) = (Dist::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let collector = format!("http://me:s3cret@{}", collector.local_addr().unwrap());
    let mut run = dist.run(&["--otlp", &collector, "--textfile", "text/", "--job", "a"], "exit 7");
    let said = ends_with(7, run.env("OTEL_EXPORTER_OTLP_TIMEOUT", "200"));
    assert_says(&said, "cannot push metrics to http://127.0.0.1:");
    assert!(!said.contains("s3cret"), "{said}");

    let files: Vec<_> = fs::read_dir(dist.path("text")).unwrap().flatten().collect();
    let [file] = &files[..] else { panic!("{files:?}") };
    let page = fs::read_to_string(file.path()).unwrap();
    assert_says(&page, "\nncclscope_processes{");
    let of_the_job = Vec::from_iter(page.lines().filter(|line| line.starts_with("ncclscope_job_")));
    assert!(
        matches!(of_the_job[..], [it] if it.ends_with(r#"health="Unknown",reason="no_ranks"} 1"#)),
        "{page}"
    );
}
