//! The alert rules, one set for a cluster. The chart changes their severities and delays, and completes their links.

use itertools::Itertools;
use ncclscope_model::FindingKind;
use serde_json::{Value, json};
use strum::IntoEnumIterator;

use crate::fleet::FLEET_UID;
use crate::job::ANY_JOB_UID;

/// OpenShift's and Google's Prometheus give the operator's series its own namespace, and move theirs to the second.
pub(crate) const NAMESPACE: &str = "namespace, exported_namespace";
/// The labels that tell jobs apart.
pub(crate) const JOB: &str = "cluster, namespace, exported_namespace, job_kind, job_name";
/// Under `run`, each node or Slurm task has its own series for a job. The operator's have neither label.
pub(crate) const SOURCE: &str = "node, task";
/// The labels that tell the fabric's findings apart.
const FABRIC_FINDING: &str = "cluster, kind, component, place, transport";
const THE_JOB: &str =
    "{{ $labels.job_kind }} {{ or $labels.exported_namespace $labels.namespace }}/{{ $labels.job_name }}";

/// A rule file for Prometheus. Its links are relative: dashboards' to Grafana, and runbooks' to the repository.
pub fn alert_rules() -> Value {
    let jobs = Vec::from_iter(FindingKind::iter().map(finding).chain([silent()]));
    json!({"groups": [
        {"name": "ncclscope-jobs", "rules": jobs},
        {"name": "ncclscope-operator", "rules": [fabric_fault(), operator_down()]},
    ]})
}

/// Adds each job's `profile` and `dashboard_uid` to its `series`, which are kept if it has none.
pub(crate) fn with_job_info(series: &str, selector: &str) -> String {
    // An old attempt and a new one can both have a series, and two would fail the whole query.
    let info = format!(
        "topk by ({JOB}) (1, group by ({JOB}, profile, dashboard_uid) (last_over_time(ncclscope_job_info{selector}[5m])))"
    );
    format!(
        "({series})\n  * on ({JOB}) group_left (profile, dashboard_uid) {info}\nor on ({JOB})\n({series})"
    )
}

/// Leaves out what a `run` that was killed has left in its textfile. One that lives renews it within 5 minutes.
pub(crate) fn still_written(series: &str, selector: &str) -> String {
    format!(
        "({series}) unless on ({JOB}, {SOURCE}) (time() - ncclscope_job_update_time_seconds{selector} > 600)"
    )
}

fn finding(kind: FindingKind) -> Value {
    // Hangs and stalls have waited a minute to be found, and end with their job.
    let (severity, delay, what) = match kind {
        FindingKind::SlowLink => ("warning", "2m", "the link {{ $labels.place }} is slow"),
        FindingKind::SlowNode => ("warning", "2m", "the NIC of {{ $labels.place }} is slow"),
        FindingKind::Straggler => ("warning", "5m", "a rank on {{ $labels.place }} holds up the others"),
        FindingKind::Hang => {
            ("critical", "0s", "its ranks hang{{ with $labels.place }}, waiting for one on {{ . }}{{ end }}")
        }
        FindingKind::StalledLink => ("critical", "0s", "nothing moves on {{ $labels.place }}"),
        FindingKind::FlappingLink => ("warning", "2m", "the link {{ $labels.place }} keeps standing still"),
        FindingKind::Crash => {
            ("warning", "0s", "a rank has crashed{{ with $labels.place }} on {{ . }}{{ end }}")
        }
        // The job may have changed its own work, so this must wake nobody.
        FindingKind::Slowdown => ("info", "10m", "its training steps have grown longer"),
    };
    let open = format!("ncclscope_finding_open{{kind=\"{kind}\"}}");
    // While the lead changes hands a job has no series at all, which must not end its alerts.
    let held = format!("{open} or (max_over_time({open}[2m]) unless on ({JOB}) ncclscope_job_open_findings)");
    let held = format!("max by ({JOB}, kind, place) ({})", still_written(&held, ""));
    let part =
        |series, label, pattern| format!(r#"label_replace({series}, "{label}", "$1", "place", "{pattern}")"#);
    let placed = match kind {
        FindingKind::SlowLink | FindingKind::StalledLink | FindingKind::FlappingLink => {
            part(part(held, "from_node", "(.+)→.+"), "to_node", ".+→(.+)")
        }
        _ => part(held, "node", "(.+)"),
    };
    // As a label, the message would make a new alert each time that its figures move.
    let keys = ["namespace", "exported_namespace", "job_kind", "job_name", "kind", "place"];
    let (matchers, values) = (
        keys.map(|key| format!("{key}=%q")).join(","),
        keys.map(|key| format!("(or $labels.{key} \"\")")).join(" "),
    );
    let message = format!(
        "{{{{ with printf \"ncclscope_finding_info{{{matchers},cluster=%q}} == 1\" {values} (or $labels.cluster \"\") | query }}}}\
         {{{{ . | first | label \"message\" }}}}{{{{ with . | first | label \"remedy\" }}}} {{{{ . }}}}{{{{ end }}}}\
         {{{{ with . | first | label \"at_pod\" }}}} The pod is {{{{ . }}}}.{{{{ end }}}}\
         {{{{ with . | first | label \"from_pod\" }}}} The sender's pod is {{{{ . }}}}.{{{{ end }}}}\
         {{{{ with . | first | label \"to_pod\" }}}} The receiver's pod is {{{{ . }}}}.{{{{ end }}}}\
         {{{{ else }}}}The NcclProfile's status says what to check.{{{{ end }}}}"
    );
    let runbook = format!("runbook.md#{}", kind.to_string().to_lowercase());
    let words = [&*format!("{THE_JOB}: {what}"), &message, &job_dashboard(), &runbook];
    rule(&kind.to_string(), &with_job_info(&placed, ""), [severity, delay], words)
}

/// A job that was switched off is silent on purpose.
fn silent() -> Value {
    let silent =
        format!("max by ({JOB}) (max_over_time(ncclscope_job_silent{{reason!=\"switched_off\"}}[1m]))");
    let description = "Its pods run with the plugin, and none reports, so a fault would go unseen. \
                       The NcclProfile's status.pods.gaps says why.";
    let summary = format!("{THE_JOB} is profiled but silent");
    let words = [&summary, description, &job_dashboard(), "runbook.md#jobsilent"];
    rule("JobSilent", &with_job_info(&silent, ""), ["warning", "15m"], words)
}

/// For the admin, and so with no `namespace` to route it to a tenant. A fault in one job has that job's alert.
fn fabric_fault() -> Value {
    let jobs = "ncclscope_fabric_finding_jobs";
    // A new leader has to find it again, which must not end the alert. Only a leader has `ncclscope_jobs`.
    let expression = format!(
        "max by ({FABRIC_FINDING}) ({jobs} or (max_over_time({jobs}[3m]) \
         unless on (cluster) (ncclscope_jobs and ncclscope_jobs offset 1m))) > 1"
    );
    let keys = || FABRIC_FINDING.split(", ");
    let matchers = keys().map(|key| format!("{key}=%q")).join(",");
    let values = keys().map(|key| format!("(or $labels.{key} \"\")")).join(" ");
    let query = |query: &str| format!("printf \"{}\" {values} | query", query.replace("$OWN", &matchers));
    let description = [
        "{{ with ",
        &query("ncclscope_fabric_finding_info{$OWN}"),
        r#" }}{{ . | first | label "message" }} {{ . | first | label "remedy" }}{{ end }}{{ with "#,
        &query("ncclscope_fabric_finding_lost_gpu_seconds{$OWN} / 3600"),
        r#" }} It has cost {{ . | first | value | printf "%.1f" }} GPU-hours.{{ end }}{{ with "#,
        &query("topk(10, max by (job_namespace, job_name) (ncclscope_fabric_job_gpus{$OWN}))"),
        r#" }} Its largest jobs:{{ range . | sortByLabel "job_name" }} {{ .Labels.job_namespace }}/{{ .Labels.job_name }}{{ end }}{{ end }}"#,
    ];
    let summary = "{{ $labels.kind }} at {{ $labels.place }} has hit {{ $value }} jobs";
    let words = [summary, &description.concat(), &format!("/d/{FLEET_UID}"), "runbook.md#fabricfault"];
    rule("FabricFault", &expression, ["warning", "2m"], words)
}

/// Replicas of which none leads; or none is scraped; or, where clusters share a store, one has dropped out of it.
fn operator_down() -> Value {
    let leader = "ncclscope_operator_leader";
    let expression = format!(
        "max by (cluster, namespace) ({leader}) == 0\n\
         or (group by (cluster) (max_over_time({leader}{{cluster!=\"\"}}[1d])) unless on (cluster) {leader})\n\
         or on () absent({leader})"
    );
    let summary = "The ncclscope operator{{ with $labels.cluster }} of {{ . }}{{ end }} is down";
    let description = "No replica leads, or none is scraped. Jobs run on, but their faults raise no alert.";
    let words = [summary, description, &format!("/d/{FLEET_UID}"), "runbook.md#operatordown"];
    rule("OperatorDown", &expression, ["critical", "5m"], words)
}

/// The job's own dashboard, or else the one on which a job is chosen.
fn job_dashboard() -> String {
    let choices = ["cluster", "namespace", "job_kind", "job_name"]
        .map(|label| format!("var-{label}={{{{ or $labels.{label} \"\" | urlquery }}}}"));
    format!(
        "/d/{{{{ with $labels.dashboard_uid }}}}{{{{ . }}}}{{{{ else }}}}{ANY_JOB_UID}?{}{{{{ end }}}}",
        choices.join("&")
    )
}

fn rule(name: &str, expression: &str, [severity, delay]: [&str; 2], words: [&str; 4]) -> Value {
    let [summary, description, dashboard, page] = words;
    json!({
        "alert": format!("Nccl{name}"),
        "expr": expression,
        "for": delay,
        "labels": {"severity": severity},
        "annotations": {
            "summary": summary,
            "description": description,
            "dashboard_url": dashboard,
            "runbook_url": format!("docs/{page}"),
        },
    })
}
