//! The main job on a real cluster. It is gone through once, and each test judges one part of what was seen.

mod doctor;
mod evidence;

use ncclscope_e2e::items;
use ncclscope_e2e::scenario::name_of;
use serde_json::{Value, json};

use crate::evidence::evidence;

/// When the recording's link was slow, in seconds of the replay.
const SLOWED_AT: f64 = 12.0;
const RECOVERED_AT: f64 = 22.0;

fn condition<'a>(status: &'a Value, name: &str) -> &'a Value {
    &ncclscope_e2e::condition(status, name)["status"]
}

fn assert_untouched(pod: &Value) {
    let ours = ["ncclscope", "NCCL"].into_iter().find(|word| pod.to_string().contains(word));
    assert_eq!(ours, None, "{pod:#}");
    assert_eq!(pod["spec"]["initContainers"], Value::Null);
    assert_eq!(pod["status"]["phase"], "Succeeded");
}

#[test]
fn each_pod_of_the_job_gets_the_plugin_and_the_agent() {
    let pods = &evidence().finished_pods;
    assert_eq!(pods.len(), 4);
    for (rank, pod) in pods.iter().enumerate() {
        let spec = &pod["spec"];
        let added: Vec<_> = items(&spec["initContainers"])
            .iter()
            .map(|it| json!([it["name"], it["restartPolicy"]]))
            .collect();
        assert_eq!(added, [json!(["ncclscope-install", null]), json!(["ncclscope-agent", "Always"])]);
        let plugin = json!({"name": "NCCL_PROFILER_PLUGIN", "value": "libnccl-profiler-scope.so"});
        assert!(items(&spec["containers"][0]["env"]).contains(&plugin), "{spec:#}");
        assert_eq!(spec["nodeName"], format!("node{rank}"));
    }
}

#[test]
fn the_job_completes_and_nothing_we_added_fails() {
    assert_eq!(evidence().job_outcome, "Complete");
    for container in
        evidence().finished_pods.iter().flat_map(|pod| items(&pod["status"]["initContainerStatuses"]))
    {
        assert_eq!(container["restartCount"], 0, "{container:#}");
        assert_eq!(container["state"]["terminated"]["exitCode"], 0, "{container:#}");
    }
}

#[test]
fn status_counts_the_pods_and_describes_the_job() {
    let statuses = &evidence().statuses;
    let all_reporting = json!({"matched": 4, "injected": 4, "reporting": 4});
    assert!(statuses.iter().any(|(_, status)| status["pods"] == all_reporting), "{statuses:#?}");

    let job = &statuses.last().unwrap().1["jobs"][0];
    assert_eq!(json!([job["kind"], job["name"], job["ranks"], job["nodes"]]), json!(["Job", "train", 4, 4]));
    assert_eq!(job["dashboardUID"], evidence().dashboard["uid"]);
}

#[test]
fn status_names_node3_to_node0_with_its_rate_while_it_is_slow() {
    let degraded =
        evidence().statuses.iter().filter(|(_, status)| !items(&status["degradedLinks"]).is_empty());
    let (first_shown, _) = degraded.clone().next().expect("no status named a link");
    assert!((SLOWED_AT..RECOVERED_AT).contains(first_shown), "first shown {first_shown} s into the replay");

    for (_, status) in degraded {
        let [link] = items(&status["degradedLinks"]) else { panic!("several links in {status:#}") };
        let end = |end: &str| json!([link[end]["node"], link[end]["rank"], link[end]["pod"]]);
        let pod = |rank: usize| name_of(&evidence().finished_pods[rank]);
        assert_eq!(link["kind"], "SlowLink");
        assert_eq!((end("from"), end("to")), (json!(["node3", 3, pod(3)]), json!(["node0", 0, pod(0)])));
        assert!((850e6..=1150e6).contains(&link["bitsPerSecond"].as_f64().unwrap()), "{link:#}");
        assert_eq!([condition(status, "Degraded"), condition(status, "Ready")], ["True", "True"]);
    }
}

#[test]
fn status_clears_the_link_once_it_has_recovered() {
    let is_clear = |(_, status): &&(f64, Value)| items(&status["degradedLinks"]).is_empty();
    let from_the_fault = evidence().statuses.iter().skip_while(is_clear);
    let mut after_it = from_the_fault.skip_while(|entry| !is_clear(entry));
    let (cleared_at, status) = after_it.next().expect("no link was named and then cleared");

    assert!(*cleared_at > RECOVERED_AT, "cleared {cleared_at} s into the replay");
    assert_eq!(status["jobs"][0]["phase"], "Running", "it was the job's end that cleared it");
    assert_eq!(condition(status, "Degraded"), "False");
    assert!(status["findings"][0]["until"].is_string(), "{status:#}");
    assert_eq!(after_it.find(|entry| !is_clear(entry)), None, "it came back");
}

#[test]
fn nothing_else_is_ever_accused() {
    let findings = evidence().statuses.iter().flat_map(|(_, status)| items(&status["findings"]));
    let mut ids: Vec<_> = findings.map(|finding| &finding["id"]).collect();
    ids.dedup();
    assert_eq!(ids.len(), 1, "{:#}", evidence().statuses.last().unwrap().1);
}

#[test]
fn prometheus_told_only_what_the_notes_say_scrapes_each_pod_once() {
    let mut scraped: Vec<_> = evidence().up.iter().map(|up| up["metric"]["pod"].as_str().unwrap()).collect();
    scraped.sort_unstable();
    assert_eq!(scraped, evidence().finished_pods.iter().map(name_of).collect::<Vec<_>>());
    assert_eq!(evidence().ranks_with_all_reduces, ["0", "1", "2", "3"]);
}

#[test]
fn the_jobs_dashboard_shows_its_links_waits_and_operations() {
    let answers = &evidence().dashboard_answers;
    assert!(!answers.is_empty(), "the dashboard has no queries");
    let has_a_number = |series: &Value| items(&series["values"]).iter().any(|point| point[1] != "NaN");
    let empty: Vec<_> = answers.iter().filter(|(_, series)| !series.iter().any(has_a_number)).collect();
    assert!(empty.is_empty(), "{empty:#?}");
}

#[test]
fn pods_that_do_not_match_are_untouched() {
    assert_untouched(&evidence().pod_of_another_team);
    assert_untouched(&evidence().pod_without_a_gpu);
}

#[test]
fn pods_still_start_with_the_operator_down() {
    assert_untouched(&evidence().pod_with_the_operator_down);
}

#[test]
fn prometheus_scrapes_both_replicas() {
    assert_eq!(evidence().replicas_scraped.len(), 2);
}

#[test]
fn viewers_read_profiles_editors_write_them_and_nobody_forges_a_status() {
    assert_eq!(evidence().rights, [[true, false, false], [true, true, false], [true, true, false]]);
}
