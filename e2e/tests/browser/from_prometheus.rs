//! `ncclscope report --prometheus`, on a real Prometheus that holds a known history.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use ncclscope_e2e::{Store, built, free_port, http, until_dropped};
use ncclscope_report::{Figure, Report};

use crate::driver::Browser;
use crate::history::{History, MINUTES, ODD_NAME, PAUSE, SLOW, START_UP, UNSEEN};

#[test]
fn finished_jobs_are_reported_from_prometheus() -> Result<()> {
    let (history, folder) = (History::new(), tempfile::tempdir()?);
    let store = Store::prometheus_holding(free_port()?, &history.text())?;
    let ask = |flags: &[&str]| ask(&store, folder.path(), flags);

    let (report, said) = ask(&["--job", "llama"])?;
    assert!(said.contains("reading GPU use, in 3 pieces"), "{said}");
    let report = report.context(said)?;
    the_job_is_as_it_was(&report, history.start);
    its_resources_are_as_they_were(&report);

    let since = (history.start + Duration::from_secs(60 * 1000 + 30)).to_string();
    let late = ask(&["--job", "llama", "--since", &since])?.0.unwrap();
    assert_eq!(late.operations[0].count, 2 * 2 * 60 * 560, "only those since");
    let outage = (history.start + Duration::from_secs(60 * 1120)).to_string();
    let around = ask(&["--job", "llama", "--since", &outage])?.0.and_then(|report| report.job).unwrap();
    assert_eq!(around.gpu_model.as_deref(), Some("NVIDIA H200"), "although DCGM was down in its middle");

    let until = (history.start - Duration::from_secs(3600)).to_string();
    let earlier = ask(&["--job", "llama", "--until", &until])?.0.and_then(|report| report.job).unwrap();
    assert_eq!(earlier.until.duration_since(earlier.since).as_mins(), 99, "the name's earlier run");
    let verdict = ask(&["--job", ODD_NAME])?.0.unwrap().verdict();
    assert!(verdict.contains("does not say whether it was healthy"), "{verdict}");
    assert!(ask(&["--job", "twin", "--kind", "JobSet"])?.0.is_some());
    for (job, cause) in [
        ("lama", r#"no job "lama" in namespace "team" in the 30 d searched. It has team/llama"#),
        ("twin", "add --kind Job, or --kind JobSet"),
    ] {
        let (report, said) = ask(&["--job", job])?;
        assert!(report.is_none() && said.contains(cause), "{said}");
    }
    any_job_is_served(&store, &report)
}

/// The report unless the command failed, and what it said.
pub(crate) fn ask(store: &Store, folder: &Path, flags: &[&str]) -> Result<(Option<Report>, String)> {
    let mut command = Command::new(built("ncclscope")?);
    command.args(["report", "--prometheus", &store.url(), "--namespace", "team", "-o", "job.json"]);
    let output = command.args(flags).current_dir(folder).output()?;
    let read = || anyhow::Ok(Report::from_json(&std::fs::read(folder.join("job.json"))?)?);
    Ok((output.status.success().then(read).transpose()?, String::from_utf8(output.stderr)?))
}

fn the_job_is_as_it_was(report: &Report, start: Timestamp) {
    assert_eq!(
        report.verdict(),
        "The link from node1 (mlx5_0) to node0 ran at 10 Gbit/s instead of 40 Gbit/s for 1 h 40 min."
    );
    assert_eq!((report.ranks, report.nodes, report.findings[0].message.as_str()), (2, 2, "Last words."));
    let minute = |time: Timestamp| time.duration_since(start).as_mins();
    let segments: Vec<_> = report.segments.iter().map(|it| minute(it.since)..minute(it.until)).collect();
    assert_eq!(segments, [0..MINUTES, START_UP, START_UP.end..PAUSE.start, PAUSE, PAUSE.end..MINUTES, SLOW]);

    let job = report.job.as_ref().unwrap();
    assert_eq!(
        (job.gpus, job.cpus, job.step_seconds, job.is_running),
        (Some(2), Some(16.0), Some(0.5), false)
    );
    assert_eq!(
        [job.nccl_version.as_deref(), job.gpu_model.as_deref()],
        [Some("2.28.9"), Some("NVIDIA H200")]
    );
    // 0.3 and 0.1 in 1490 of the 1530 minutes after start-up.
    assert_eq!((job.communicating_share, job.waiting_share), (Some(0.2922), Some(0.09739)));

    let [operation] = &report.operations[..] else { panic!("{:?}", report.operations) };
    assert_eq!((operation.count, operation.mean_seconds), (2 * 2 * 60 * 1490, Some(0.25)));
    assert_eq!(operation.bus_bytes_per_second, Some(2_000_000));
    let stages =
        report.pipeline.iter().flat_map(|it| &it.stages).map(|it| (it.ranks.clone(), it.bubble_share));
    assert_eq!(Vec::from_iter(stages), [(vec![0], 0.125), (vec![1], 0.25)]);
    assert_eq!(
        (report.links[1].bytes, report.links[1].bits_per_second),
        (60_000_000 * 1560, Some(40_000_000_000))
    );
}

fn its_resources_are_as_they_were(report: &Report) {
    let median = |segment: usize, series: &str| {
        report.segments[segment].statistics.iter().find(|it| it.series == series).map(|it| it.p50.0)
    };
    let names = ["gpu_0", "gpu_1", "gpu_1_memory", "cpu", "memory", "network_sent"];
    assert_eq!(names.map(|name| median(0, name)), [95.0, 94.0, 1.074e9, 6.0, 2e9, 1.6e7].map(Some));
    assert_eq!(["gpu_0", "step_time"].map(|name| median(3, name)), [Some(5.0), None], "in the pause");

    let timeline = report.timeline.as_ref().unwrap();
    let memory = timeline.series.iter().find(|it| it.name == "gpu_0_memory").unwrap();
    let unseen =
        memory.mean.iter().filter(|mean| mean.is_none()).count() as f64 * timeline.step_seconds / 60.0;
    assert!((unseen - UNSEEN.count() as f64).abs() <= 4.0, "{unseen} minutes are a gap");
    assert_eq!(memory.capacity, Some(Figure(4096.0 * 1_048_576.0)));
    let slow = &timeline.links[1];
    let rate_in = |minute: i64| slow.mean_megabits[(60.0 * minute as f64 / slow.step_seconds) as usize];
    assert_eq!([10, 900, 1050].map(rate_in), [None, Some(Figure(40_000.0)), Some(Figure(10_000.0))]);
}

fn any_job_is_served(store: &Store, expected: &Report) -> Result<()> {
    let mut command = until_dropped(built("ncclscope")?);
    let mut server = command
        .args(["report", "--prometheus", &store.url(), "--listen", "0"])
        .stderr(Stdio::piped())
        .spawn()?;
    let said = BufReader::new(server.stderr.take().unwrap()).lines().next().context("it said nothing")??;
    let url = &said[said.find("http://127.0.0.1:").context(said.clone())?..];
    let address = url.trim_start_matches("http://").trim_end_matches('/').parse()?;

    let get = |path, host| http(address, &format!("GET {path}"), &format!("Host: {host}\r\n"));
    assert_eq!(
        &Report::from_json(get("/report.json?namespace=team&job=llama", "localhost:1")?.as_bytes())?,
        expected
    );
    for (path, host, cause) in [
        ("/report.html?namespace=team&job=lama", "127.0.0.1", "404"),
        ("/report.html?namespace=team", "127.0.0.1", "add job to the address"),
        ("/", "rebound.example", "403"),
    ] {
        let refusal = get(path, host).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }

    let browser = Browser::start()?;
    browser.visit(url)?;
    assert_eq!(browser.texts("tbody th")?, [ODD_NAME, "llama"]);
    browser.check_is_clean()?;
    browser.visit(browser.value("$('tbody tr:last-child a').href")?.as_str().unwrap())?;
    assert_eq!(browser.text("h1")?, expected.verdict());
    assert_eq!(browser.texts(".cell.strong")?.len(), 1);
    browser.check_is_clean()?;
    server.wait()?;
    Ok(())
}
