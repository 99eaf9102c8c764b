//! The one fault that NCCL Inspector's metrics can place: a rank that the others wait for has the shortest collectives.
//!
//! They hold means with no counts, and name no communicator. Where a job has several, a rank can be late in one because
//! it waited in another. So only a job whose every operation is among all its ranks is judged.

use std::collections::{BTreeMap, BTreeSet};

use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use ncclscope_model::evidence::{Evidence, Fault, Symptom};
use ncclscope_model::{Component, Details, FindingKind, Location, Snapshot};

use crate::input::{ExternalMetrics, OperationTime};
use crate::job::JobContext;
use crate::lifecycle::Lifecycle;
use crate::source::{Registration, Source};

/// In these no rank can finish before all have begun.
const SYMMETRIC: [&str; 3] = ["AllReduce", "AllGather", "ReduceScatter"];
/// With no step's length to compare it with, a delay must be large by itself, and beside the operation.
const MIN_SECONDS: f64 = 0.005;
const MIN_SHARE: f64 = 0.1;
/// One of Inspector's dumps can be a checkpoint's. So many in a row open a finding, or close it.
const DUMPS: u32 = 3;
/// Inspector's figures move only every 30 s, and must then be scraped.
const MIN_STILLNESS: Duration = Duration::from_secs(180);

#[derive(Default)]
struct InspectorSource {
    metrics: Option<ExternalMetrics>,
    /// The last fingerprint, and since when it has been that.
    figures: (u64, Timestamp),
    suspect: Option<Suspect>,
    confirmed: Option<Fault>,
    /// Dumps since the last in which the open finding's rank was late.
    dumps_on_time: u32,
}

struct Suspect {
    last: LateGpu,
    since: Timestamp,
    dumps: u32,
}

#[derive(Debug, PartialEq)]
struct LateGpu {
    host: String,
    gpu: String,
    /// Such as `AllReduce of 16-17MB`.
    operation: String,
    /// Its own time in that, and the next shortest.
    seconds: [f64; 2],
}

inventory::submit!(Registration::of::<InspectorSource>());

impl Source for InspectorSource {
    fn absorb_metrics(&mut self, metrics: &ExternalMetrics) {
        self.metrics = Some(metrics.clone());
    }

    fn conclude(&mut self, job: &mut JobContext, findings: &Lifecycle) -> Vec<Evidence> {
        let Some(metrics) = self.metrics.take() else { return Vec::new() };
        let (now, mut evidence) = (job.time(job.now), Vec::new());
        if metrics.fingerprint != self.figures.0 {
            self.figures = (metrics.fingerprint, now);
            if metrics.ranks > 0 {
                evidence.extend(self.weigh(&metrics, job, findings));
            }
        }
        self.metrics = Some(metrics);
        self.confirmed.take_if(|_| !job.settings.stragglers);
        evidence.extend(self.confirmed.clone().map(Evidence::from));
        evidence
    }

    fn snapshot(&self, snapshot: &mut Snapshot) {
        if let Some(metrics) = &self.metrics {
            (snapshot.ranks, snapshot.nodes) = (metrics.ranks, metrics.nodes);
        }
    }

    fn details(&self, job: &JobContext, details: &mut Details) {
        let Some(metrics) = &self.metrics else { return };
        let limits =
            "This job keeps its own profiler, whose metrics cannot show which link is slow, or who hangs.";
        details.notes.push(limits.into());
        let (_, since) = self.figures;
        let is_still = job.time(job.now) >= since + MIN_STILLNESS.max(job.settings.stall_after);
        if job.settings.stalls && metrics.ranks > 0 && is_still {
            details.notes.push(format!(
                "Its metrics have not moved since {since:.0}: no operation has finished, or they are no longer exported."
            ));
        }
    }
}

impl InspectorSource {
    fn weigh(&mut self, metrics: &ExternalMetrics, job: &JobContext, known: &Lifecycle) -> Option<Evidence> {
        let now = job.time(job.now);
        self.suspect = lateness(&metrics.times).map(|late| match self.suspect.take() {
            Some(old) if (&old.last.host, &old.last.gpu) == (&late.host, &late.gpu) => {
                // Each GPU has a file of its own, and one that is no longer written says the same for ever.
                let is_new = old.last.seconds.iter().zip(late.seconds).all(|(old, new)| *old != new);
                if is_new { Suspect { last: late, dumps: old.dumps + 1, ..old } } else { old }
            }
            _ => Suspect { last: late, since: now, dumps: 1 },
        });
        let fault = self.suspect.as_ref().and_then(|Suspect { last, since, .. }| {
            let (place, [own, next]) = (metrics.hosts.get(&last.host)?, last.seconds);
            let (operation, gpu) = (last.operation.clone(), last.gpu.clone());
            let symptom = Symptom::LateInOperation { seconds: next - own, operation, gpu };
            Some(Fault::new(symptom, Location::At(place.clone()), *since))
        });
        let is_proven = |it: &Suspect| it.dumps >= DUMPS && now >= it.since + job.settings.late_for;
        match known.open().find(|finding| finding.kind == FindingKind::Straggler) {
            None => self.confirmed = fault.filter(|_| self.suspect.as_ref().is_some_and(is_proven)),
            Some(open) if fault.as_ref().is_some_and(|fault| fault.location == open.location) => {
                (self.confirmed, self.dumps_on_time) = (fault, 0);
            }
            Some(_) if self.dumps_on_time + 1 < DUMPS => self.dumps_on_time += 1,
            Some(_) => {
                (self.confirmed, self.dumps_on_time) = (None, 0);
                return Some(Evidence::Cleared(FindingKind::Straggler, Component::Job, now));
            }
        }
        None
    }
}

fn rank(timing: &OperationTime) -> (&str, &str) {
    (&timing.host, &timing.gpu)
}

fn lateness(timings: &[OperationTime]) -> Option<LateGpu> {
    let ranks = timings.iter().map(rank).collect::<BTreeSet<_>>().len();
    let is_plain = |timing: &OperationTime| {
        timing.ranks == ranks && !timing.collective.is_empty() && timing.seconds.is_finite()
    };
    if ranks < 3 || !timings.iter().all(is_plain) {
        return None;
    }
    let mut alike: BTreeMap<_, Vec<&OperationTime>> = BTreeMap::new();
    for timing in timings {
        alike.entry((&timing.collective, &timing.size, &timing.variant)).or_default().push(timing);
    }
    alike.values_mut().for_each(|group| group.sort_by(|a, b| a.seconds.total_cmp(&b.seconds)));
    let median = |group: &[&OperationTime]| group[group.len() / 2].seconds;
    let lead = |group: &[&OperationTime]| group[1].seconds - group[0].seconds;

    // A rank that is there twice is another job's too, or is scraped twice.
    let is_whole =
        |group: &[&OperationTime]| group.len() == ranks && group.iter().copied().map(rank).all_unique();
    let judged = alike.values().filter(|group| SYMMETRIC.contains(&&*group[0].collective) && is_whole(group));
    let group = judged.max_by(|a, b| lead(a).total_cmp(&lead(b)))?;
    let (suspect, delay) = (group[0], lead(group));
    let stands_out =
        delay >= MIN_SECONDS.max(MIN_SHARE * median(group)).max(median(group) - group[1].seconds);
    // Behind a slow link, a rank is the last to leave one operation, and so comes late to the next.
    let is_held_up =
        |it: &OperationTime, usual: f64| rank(it) == rank(suspect) && it.seconds - usual > delay / 2.0;
    let was_held_up = alike.values().any(|other| other.iter().any(|it| is_held_up(it, median(other))));
    (stands_out && !was_held_up).then(|| LateGpu {
        host: suspect.host.clone(),
        gpu: suspect.gpu.clone(),
        operation: format!("{} of {}", suspect.collective, suspect.size),
        seconds: [suspect.seconds, group[1].seconds],
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One operation's milliseconds on the hosts p0, p1...
    fn inspected(collective: &str, ranks: usize, millis: &[f64]) -> Vec<OperationTime> {
        let time = |(index, millis): (usize, &f64)| OperationTime {
            host: format!("p{index}"),
            gpu: "GPU0".into(),
            collective: collective.into(),
            size: "8-9MB".into(),
            variant: String::new(),
            ranks,
            seconds: millis / 1e3,
        };
        millis.iter().enumerate().map(time).collect()
    }

    #[test]
    fn what_has_an_innocent_explanation_is_no_lateness() {
        let late = inspected("AllReduce", 4, &[60.0, 60.0, 20.0, 60.0]);
        let beside = |other: Vec<OperationTime>| [late.clone(), other].concat();
        let judged = |all: &[OperationTime]| lateness(all).map(|it| it.host);
        assert_eq!(judged(&beside(inspected("AllGather", 4, &[9.0; 4]))).as_deref(), Some("p2"));
        for (why, all) in [
            ("it is the root", inspected("Broadcast", 4, &[60.0, 60.0, 20.0, 60.0])),
            ("it is slight", inspected("AllReduce", 4, &[6.0, 6.0, 2.0, 6.0])),
            ("all differ", inspected("AllReduce", 4, &[90.0, 40.0, 20.0, 80.0])),
            ("a rank is unseen", inspected("AllReduce", 5, &[60.0, 60.0, 20.0, 60.0])),
            ("it waited elsewhere", beside(inspected("AllGather", 4, &[20.0, 20.0, 60.0, 20.0]))),
            ("there are smaller groups", beside(inspected("AllGather", 2, &[9.0; 4]))),
            ("it is a pipeline", beside(inspected("", 4, &[9.0; 4]))),
            ("another job has these hosts' names", beside(late.clone())),
        ] {
            assert_eq!(judged(&all), None, "{why}");
        }
    }

    /// The rest are healthy, or have a slow link or NIC. A stall looks the same, but only in one dump.
    #[test]
    fn of_sixteen_recorded_jobs_only_those_with_a_late_rank_name_one() {
        let mut jobs: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for line in include_str!("inspector-means.csv").lines().filter(|line| !line.starts_with('#')) {
            let [job, collective, size, manner, ranks, times] = line.split(',').collect::<Vec<_>>()[..]
            else {
                panic!("{line}")
            };
            let times: Vec<f64> = times.split(' ').map(|time| time.parse().unwrap()).collect();
            for time in inspected(collective, ranks.parse().unwrap(), &times) {
                jobs.entry(job).or_default().push(OperationTime {
                    size: size.into(),
                    variant: manner.into(),
                    ..time
                });
            }
        }
        let named =
            jobs.iter().filter_map(|(job, timings)| Some(format!("{job} {}", lateness(timings)?.host)));
        assert_eq!(named.collect::<Vec<_>>(), ["ddp-stall p1", "ddp-straggler p5", "one-node-straggler p2"]);
        assert_eq!(jobs.len(), 16);
    }
}
