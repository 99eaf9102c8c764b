//! A replayed job that a real Prometheus scrapes: its report from there agrees with the one from `run`.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use ncclscope_e2e::{Store, built, free_port, wait_for};
use ncclscope_replay::Recording;
use ncclscope_report::{Report, SegmentKind};
use serde_json::json;

use crate::driver::Browser;
use crate::from_prometheus::ask;

#[test]
fn a_running_jobs_report_from_prometheus_agrees_with_runs_own() -> Result<()> {
    let (folder, address) = (tempfile::tempdir()?, format!("127.0.0.1:{}", free_port()?));
    let scrape =
        json!({"job_name": "run", "scrape_interval": "1s", "static_configs": [{"targets": [address]}]});
    let store = Store::prometheus(free_port()?, &json!({"scrape_configs": [scrape]}))?;
    let is_scraped_again = || {
        let later = Timestamp::now().as_second() + 2;
        let query = format!("timestamp(ncclscope_processes) > {later}");
        wait_for("a scrape", || {
            ensure!(!store.instant(&query, None)?.is_empty(), "there was none");
            Ok(())
        })
    };

    let mut command = Command::new(built("ncclscope")?);
    command.args(["run", "--slow-for", "2s", "--report", "run.json", "--job", "moe", "--listen", &address]);
    let script = r#"name() { echo "$1" >"$NCCL_SCOPE_DIR/segment"; }
                    name 'a "wait"'; read -r _ && name play && "$0" "$1" >/dev/null; name; echo played; read -r _"#;
    command.args(["sh", "-c", script]);
    command.arg(built("replay")?).arg(Recording::shipped("moe-slow-link")?.dir());
    command
        .env("NCCLSCOPE_NAMESPACE", "team")
        .current_dir(&folder)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut run = command.spawn()?;
    is_scraped_again()?;
    run.stdin.as_mut().unwrap().write_all(b"\n")?;
    BufReader::new(run.stdout.take().unwrap()).read_line(&mut String::new())?;
    is_scraped_again()?;
    let (scraped, said) = ask(&store, folder.path(), &["--job", "moe"])?;
    run.wait()?;
    let scraped = scraped.expect(&said);
    let own = Report::from_json(&std::fs::read(folder.path().join("run.json"))?)?;

    for report in [&scraped, &own] {
        let named = report.segments.iter().filter(|it| it.kind == SegmentKind::Named);
        assert_eq!(Vec::from_iter(named.map(|it| &it.name)), [r#"a "wait""#, "play"]);
    }

    let gist = |report: &Report| {
        let mut findings = Vec::from_iter(
            report.findings.iter().map(|it| (&it.id, it.kind, Vec::from_iter(it.location.places()))),
        );
        findings.sort();
        let links = Vec::from_iter(
            report.links.iter().map(|it| (it.from.rank, it.to.rank, it.bytes, it.bits_per_second)),
        );
        let timed = report.operations.iter().filter(|it| it.bus_bytes_per_second.is_some());
        let (name, operations) = (&report.job.as_ref().unwrap().name, timed.map(|it| it.count).sum::<u64>());
        format!("{name}: {} ranks, {operations} operations, {findings:?}, {links:?}", report.ranks)
    };
    assert_eq!(gist(&scraped), gist(&own));
    assert_eq!((own.ranks, own.links.len(), scraped.job.as_ref().unwrap().is_running), (4, 12, true));

    let browser = Browser::start()?;
    for report in [scraped, own] {
        browser.open(&report.to_html())?;
        assert_eq!(browser.texts("#charts h3")?[..2], ["Training step", "Time in NCCL"]);
        browser.check_is_clean()?;
    }
    Ok(())
}
