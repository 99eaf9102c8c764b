use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

use super::overview::Profile;
use super::*;

fn now() -> Timestamp {
    "2030-01-01T00:02:00Z".parse().unwrap()
}

fn job(name: &str, phase: &str) -> Value {
    let health = if name == "bert" { "Healthy" } else { "Faulty" };
    json!({"kind": "Job", "name": name, "phase": phase, "health": health, "ranks": 4, "nodes": 4, "links": 8, "unmeasuredLinks": 4})
}

fn slow_link(job: &str, message: &str, until: Option<&str>) -> Value {
    json!({
        "job": {"kind": "Job", "name": job}, "id": "f1", "kind": "SlowLink", "message": message,
        "from": {"node": "node3"}, "to": {"node": "node0"},
        "since": "2030-01-01T00:01:00Z", "detectedAt": "2030-01-01T00:01:10Z", "until": until,
    })
}

/// With the flag that the operator sets on the findings of finished jobs.
fn overview(mut status: Value) -> Overview {
    status["observedGeneration"] = json!(1);
    let jobs = status["jobs"].as_array().cloned().unwrap_or_default();
    for finding in status.get_mut("findings").and_then(Value::as_array_mut).into_iter().flatten() {
        let is_finished = |job: &Value| job["name"] == finding["job"]["name"] && job["phase"] == "Finished";
        finding["jobFinished"] = json!(jobs.iter().any(is_finished));
    }
    let profiles = [(("team".into(), "all".into()), Profile::read(&json!({"status": status})))];
    Overview { profiles: profiles.into(), ..Overview::default() }
}

#[test]
fn the_screen_leads_with_what_is_wrong() {
    let overview = overview(json!({
        "jobs": [job("bert", "Running"), job("llama", "Running"), job("old", "Finished")],
        "findings": [
            slow_link("llama", "node3 to node0 runs at 958 Mbit/s, where 1.95 Gbit/s is expected. Check its cable.", None),
            slow_link("old", "", None),
        ],
        "pods": {"matched": 2, "injected": 2, "reporting": 0, "gaps": [{"reason": "NcclTooOld", "message": "use 2.27 or later", "count": 2, "example": "p"}]},
    }));
    let expected = "\
ncclscope, all namespaces: 2 running jobs, 1 open finding

SlowLink  node3→node0  team/Job/llama  for 60 s
    node3 to node0 runs at 958 Mbit/s, where 1.95 Gbit/s is expected. Check its
    cable.

JOB             PHASE     HEALTH   RANKS  NODES  LINKS TIMED  FINDINGS
team/Job/llama  Running   Faulty       4      4          4/8  1 open
team/Job/bert   Running   Healthy      4      4          4/8  none
team/Job/old    Finished  Faulty       4      4          4/8  1 past

team/NcclProfile/all: 2 pods: use 2.27 or later

SlowLink  node3→node0  team/Job/old  until the job ended
";
    assert_eq!(Screen { columns: 80, rows: 24, has_colour: false }.page(&overview, now()), expected);
}

#[test]
fn a_frame_fits_any_window_and_no_name_works_the_terminal() {
    let name = |number| format!("\x1b]0;x\x07\n\u{9b}2J{}{number}", "訓".repeat(80));
    let jobs: Vec<_> = (0..50).map(|number| job(&name(number), "Running")).collect();
    let findings: Vec<_> = (0..50).map(|number| slow_link(&name(number), &name(0), None)).collect();
    let overview = overview(json!({"jobs": jobs, "findings": findings}));
    for (columns, rows) in [(80, 24), (200, 60), (20, 8), (1, 1)] {
        let frame = Screen { columns, rows, has_colour: false }.frame(&overview, now(), false);
        let text = ["\x1b[H", "\x1b[K", "\x1b[J"].iter().fold(frame, |text, code| text.replace(code, ""));
        assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
        assert!(text.lines().count() < rows && text.lines().all(|line| line.width() <= columns), "{text}");
        assert!(rows < 24 || (text.contains("訓1 ") && text.contains("SlowLink")), "{text}");
    }
}

#[test]
fn a_pipe_gets_each_change_once() {
    let mut said = lines::Printed::default();
    let mut news = |phase, finding: Option<Value>| {
        let overview = overview(json!({"jobs": [job("a\tb\n", phase)], "findings": Vec::from_iter(finding)}));
        said.news(&overview, now()).replace("2030-01-01T00:02:00Z\tteam/Job/a b \t", "")
    };
    let finding = |message, until| Some(slow_link("a\tb\n", message, until));
    assert_eq!(news("Running", None), "Running\t4 ranks on 4 nodes, Faulty\n");
    assert_eq!(news("Running", finding("958 Mbit/s", None)), "SlowLink\t958 Mbit/s\n");
    assert_eq!(news("Running", finding("957 Mbit/s", None)), "");
    let cleared = "Cleared\tSlowLink at node3→node0, after 30 s\n";
    assert_eq!(news("Running", finding("", Some("2030-01-01T00:01:30Z"))), cleared);
    assert_eq!(news("Running", finding("again", None)), "SlowLink\tagain\n");
    let ended =
        "Finished\t4 ranks on 4 nodes, Faulty\nEnded\tSlowLink at node3→node0 lasted until the job ended\n";
    assert_eq!(news("Finished", finding("again", None)), ended);
}

fn with_faults(state: &str, hours: f64) -> Overview {
    let job = |name| {
        let at = "2030-01-01T00:01:00Z";
        json!({"namespace": "team", "kind": "Job", "name": name, "finding": "f1", "gpus": 8, "since": at, "lastSeenAt": at})
    };
    let nic = json!({"metadata": {"name": "nic"}, "spec": {"node": "node3", "nic": "mlx5_2"}, "status": {
        "state": state, "nodeState": "Fenced", "kind": "SlowNode", "cause": "Damage", "message": "It is slow.",
        "remedy": "Reseat it.", "evidence": [{"kind": "NIC", "summary": "mlx5_2 on node3", "lines": ["errors: 9"]}],
        "jobCount": 2, "lostGPUHours": hours, "jobs": [job("llama"), job("bert"), job("llama")],
    }});
    let switch = json!({"metadata": {"name": "leaf"}, "spec": {"shared": "switch=leaf-7"}, "status": {
        "state": "Ended", "kind": "SlowLink", "message": "They are slow.", "lastSeenAt": "2030-01-01T00:01:00Z",
        "jobCount": 1, "lostGPUHours": 40.0, "jobs": [job("old")],
    }});
    let faults =
        [("nic", nic), ("leaf", switch)].map(|(name, it)| (name.into(), serde_json::from_value(it).unwrap()));
    Overview { faults: Some(faults.into()), ..overview(json!({})) }
}

#[test]
fn an_admin_sees_bad_hardware_with_its_evidence_jobs_and_cost() {
    let expected = "\
ncclscope, all namespaces: 0 running jobs, 0 open findings

HARDWARE
node3 (mlx5_2)  Active  SlowNode, Damage, node fenced
    2 jobs, 1.50 GPU-hours lost
    It is slow. Reseat it.
    mlx5_2 on node3: errors: 9
    It hit team/Job/llama, team/Job/bert.
switch=leaf-7  Ended  SlowLink
    1 job, 40.00 GPU-hours lost, last seen 60 s ago
";
    let screen = Screen { columns: 80, rows: 24, has_colour: false };
    assert_eq!(screen.page(&with_faults("Active", 1.5), now()), expected);

    let mut said = lines::Printed::default();
    assert_eq!(said.news(&with_faults("Active", 1.5), now()).lines().count(), 2);
    assert_eq!(said.news(&with_faults("Active", 1.6), now()), "");
    let news = said.news(&with_faults("Suspect", 1.6), now());
    let start = "\tNcclFault/nic\tSuspect\tnode3 (mlx5_2): SlowNode, Damage, node fenced; 2 jobs, 1.60 GPU-hours lost.";
    assert!(news.contains(start) && news.lines().count() == 1, "{news}");
    let removed = [(); 2].map(|()| said.news(&overview(json!({})), now()).matches("\tRemoved\t").count());
    assert_eq!(removed, [2, 0]);
}

#[test]
fn what_cannot_be_shown_is_said() {
    let remarks =
        |status| overview(status).remarks().into_iter().map(|(_, remark)| remark).collect::<String>();
    assert!(remarks(json!({"findings": [{"kind": "OfALaterRelease"}]})).ends_with("update ncclscope"));
    assert_eq!(
        remarks(json!({"totals": {"jobs": 0, "degradedLinks": 0, "openFindings": 3}})),
        "it has no room for 3 open findings"
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn whatever_a_status_holds_the_screen_fits_and_a_line_has_four_fields(
        field in "/jobs/0/(name|phase|ranks|links|unmeasuredLinks)|/findings/0/(message|since|until|kind|from/node)|/totals/jobs",
        value in prop_oneof![
            r"[\x00-\x1f\x7f-\x9f a訓\u{301}\u{fe0f}☺]{0,200}|(0000|9999)-06-01T00:00:00Z".prop_map(Value::from),
            any::<i64>().prop_map(Value::from),
            Just(Value::Null),
        ],
        (columns, rows) in (1..200_usize, 1..50_usize),
    ) {
        let mut status = json!({"jobs": [job("a", "Running")], "findings": [slow_link("a", "", None)], "totals": {"jobs": 1}});
        *status.pointer_mut(&field).unwrap() = value;
        let (overview, screen) = (overview(status), Screen { columns, rows, has_colour: false });
        prop_assert!(screen.frame(&overview, now(), false).matches('\n').count() < rows);
        let is_plain = |text: &str| !text.contains(char::is_control);
        prop_assert!(screen.page(&overview, now()).lines().all(|line| line.width() <= columns && is_plain(line)));
        let news = lines::Printed::default().news(&overview, now());
        prop_assert!(news.lines().all(|line| line.split('\t').filter(|field| is_plain(field)).count() == 4));
    }
}

#[test]
fn under_kubectl_no_command_means_watch() {
    let rest = |line: &str| as_kubectl_plugin(line.split(' ').map(Into::into))[1..].join(" ".as_ref());
    assert_eq!(rest("/bin/kubectl-ncclscope"), "watch");
    assert_eq!(rest("kubectl-ncclscope -n team"), "watch -n team");
    assert_eq!(rest("kubectl-ncclscope report x.json"), "report x.json");
    assert_eq!([rest("kubectl-ncclscope --help"), rest("ncclscope -n team")], ["--help", "-n team"]);
}
