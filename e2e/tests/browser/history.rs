//! What a Prometheus would hold of some finished jobs, as OpenMetrics text. Times are minutes from a job's start.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::Range;

use jiff::Timestamp;

/// Over a day, so that it is read in pieces.
pub(crate) const MINUTES: i64 = 1560;
pub(crate) const START_UP: Range<i64> = 0..30;
pub(crate) const PAUSE: Range<i64> = 700..740;
pub(crate) const SLOW: Range<i64> = 1000..1100;
/// DCGM's exporter was down.
pub(crate) const UNSEEN: Range<i64> = 1300..1360;
/// A job whose name must stay text in a query and in a page. Prometheus did not scrape its operator.
pub(crate) const ODD_NAME: &str = r#"a"} or <b>&$x"#;

pub(crate) struct History {
    pub(crate) start: Timestamp,
    /// By metric.
    lines: BTreeMap<String, String>,
}

impl History {
    pub(crate) fn new() -> Self {
        let start = Timestamp::from_second((Timestamp::now().as_second() / 60 - MINUTES - 600) * 60).unwrap();
        let mut history = Self { start, lines: BTreeMap::new() };
        let job = r#"namespace="team",job_kind="PyTorchJob",job_name="llama""#;
        (0..2).for_each(|rank| history.pod(job, rank));
        history.operator(job);
        history.gauge("ncclscope_processes", &format!(r#"{job},pod="earlier""#), -400..-300, |_| 1.0);
        for labels in [
            format!(r#"namespace="team",job_kind="Job",job_name={ODD_NAME:?}"#),
            r#"namespace="team",job_kind="Job",job_name="twin""#.into(),
            r#"namespace="team",job_kind="JobSet",job_name="twin""#.into(),
        ] {
            history.gauge("ncclscope_processes", &labels, 0..10, |_| 1.0);
            history.gauge("ncclscope_rank_info", &labels, 0..10, |_| 1.0);
        }
        history.gauge(
            "ncclscope_job_ranks",
            &format!(r#"namespace="other",job_name={ODD_NAME:?}"#),
            0..10,
            |_| 1.0,
        );
        history
    }

    pub(crate) fn text(&self) -> String {
        String::from_iter(self.lines.values().map(String::as_str)) + "# EOF\n"
    }

    fn pod(&mut self, job: &str, rank: u32) {
        let (pod, all) = (format!(r#"pod="llama-{rank}""#), 0..MINUTES + 1);
        let agent = format!(r#"{job},{pod},node="node{rank}""#);
        let training = |minute| f64::from(!START_UP.contains(&minute) && !PAUSE.contains(&minute));
        self.gauge("ncclscope_processes", &agent, all.clone(), |_| 1.0);
        self.gauge("ncclscope_step_seconds", &agent, START_UP.end..all.end, |_| 0.5);
        let own = format!(r#"{agent},rank="{rank}""#);
        self.gauge("ncclscope_rank_info", &format!(r#"{own},nccl_version="2.28.9""#), all.clone(), |_| 1.0);
        self.counter("ncclscope_operations_total", &own, |minute| 2.0 * training(minute));
        self.counter("ncclscope_communication_seconds_total", &own, |minute| 0.4 * training(minute));
        self.counter("ncclscope_wait_seconds_total", &own, |minute| 0.1 * training(minute));
        let sized =
            format!(r#"{agent},operation="AllReduce",size="1048576",algorithm="RING",scope="network""#);
        for (metric, rate) in [("operations", 2.0), ("operation_seconds", 0.5), ("operation_bus_bytes", 1e6)]
        {
            self.counter(&format!("ncclscope_sized_{metric}_total"), &sized, |minute| {
                rate * training(minute)
            });
        }

        let gpu = format!(
            r#"UUID="GPU-{rank}",gpu="0",hostname="node{rank}",modelName="NVIDIA H200",exported_namespace="team",exported_{pod}"#
        );
        for minutes in [0..UNSEEN.start, UNSEEN.end..all.end] {
            self.gauge("DCGM_FI_DEV_GPU_UTIL", &gpu, minutes.clone(), |minute| {
                5.0 + f64::from(90 - rank) * training(minute)
            });
            self.gauge("DCGM_FI_DEV_FB_USED", &gpu, minutes.clone(), |_| 1024.0);
            self.gauge("DCGM_FI_DEV_FB_FREE", &gpu, minutes, |_| 3072.0);
        }
        // The nameless one is the pod's own cgroup, which holds the others again.
        for container in ["trainer", ""] {
            let container = format!(r#"namespace="team",{pod},container="{container}""#);
            self.counter("container_cpu_usage_seconds_total", &container, |_| 3.0);
            self.gauge("container_memory_working_set_bytes", &container, all.clone(), |_| 1e9);
        }
        self.counter(
            "container_network_transmit_bytes_total",
            &format!(r#"namespace="team",{pod},interface="eth0""#),
            |_| 1e6,
        );
        let limit = format!(r#"namespace="team",{pod},container="trainer",resource="cpu""#);
        self.gauge("kube_pod_container_resource_limits", &limit, all, |_| 8.0);
    }

    fn operator(&mut self, job: &str) {
        let all = 0..MINUTES + 1;
        self.gauge("ncclscope_job_ranks", job, all.clone(), |_| 2.0);
        for (from, to) in [(0, 1), (1, 0)] {
            let link = format!(
                r#"{job},from_node="node{from}",from_rank="{from}",to_node="node{to}",to_rank="{to}""#
            );
            let rate = |minute| if from == 1 && SLOW.contains(&minute) { 1.25e9 } else { 5e9 };
            self.gauge("ncclscope_link_rate_bytes_per_second", &link, START_UP.end..all.end, rate);
            self.counter("ncclscope_link_sent_bytes_total", &link, |_| 1e6);
        }
        for (stage, bubble) in [(0, 0.125), (1, 0.25)] {
            let labels = format!(r#"{job},stage="{stage}""#);
            self.gauge(
                "ncclscope_pipeline_stage_ranks",
                &format!(r#"{labels},ranks="{stage}""#),
                1500..all.end,
                |_| 1.0,
            );
            self.gauge("ncclscope_pipeline_stage_bubble_ratio", &labels, 1500..all.end, |_| bubble);
        }

        let (finding, listed) = (format!(r#"{job},finding="f1",kind="SlowLink""#), SLOW.start + 1..all.end);
        let info = format!(
            r#"{finding},from_node="node1",from_rank="1",from_nics="mlx5_0",to_node="node0",to_rank="0""#
        );
        self.gauge(
            "ncclscope_finding_info",
            &format!(r#"{info},message="Words.""#),
            listed.start..SLOW.end,
            |_| 1.0,
        );
        self.gauge(
            "ncclscope_finding_info",
            &format!(r#"{info},message="Last words.""#),
            SLOW.end..all.end,
            |_| 0.0,
        );
        let [since, until] =
            [SLOW.start, SLOW.end].map(|minute| (self.start.as_second() + 60 * minute) as f64);
        self.gauge("ncclscope_finding_start_time_seconds", &finding, listed.clone(), |_| since);
        self.gauge("ncclscope_finding_end_time_seconds", &finding, SLOW.end..all.end, |_| until);
        self.gauge("ncclscope_finding_rate_bytes_per_second", &finding, listed.clone(), |_| 1.25e9);
        self.gauge("ncclscope_finding_expected_rate_bytes_per_second", &finding, listed, |_| 5e9);
    }

    /// It grows by so much a second in each minute.
    fn counter(&mut self, metric: &str, labels: &str, rate: impl Fn(i64) -> f64) {
        let mut total = 0.0;
        self.gauge(metric, labels, 0..MINUTES + 1, |minute| {
            let before = total;
            total += 60.0 * rate(minute);
            before
        });
    }

    fn gauge(&mut self, metric: &str, labels: &str, minutes: Range<i64>, mut value: impl FnMut(i64) -> f64) {
        let lines = self.lines.entry(metric.into()).or_default();
        for minute in minutes {
            writeln!(
                lines,
                "{metric}{{{labels}}} {} {}",
                value(minute),
                self.start.as_second() + 60 * minute
            )
            .unwrap();
        }
    }
}
