//! Plays recorded jobs through the real plugin, journal, agent and diagnosis on a virtual clock, and holds
//! the findings against what was really done to the job. A recording takes a fraction of a second.

mod cost;
mod job;
mod report;
mod sysfs;
mod truth;

use std::time::Duration;

use anyhow::Result;
use ncclscope_diagnosis::Settings;
use ncclscope_model::Snapshot;
use ncclscope_replay::{Call, Recording};
use ncclscope_sim::collect::{Collector, Job, Troubles, timestamp};
use ncclscope_sim::judge::{Verdict, judge};
use ncclscope_sim::{MILLISECOND, Nanos, SECOND};

use job::RecordedJob;

/// A recording, decoded once to be played many times.
pub struct DecodedRecording {
    recording: Recording,
    calls: Vec<Vec<Call>>,
}

/// What came of one playing.
pub struct Score {
    /// One for each fault, then one for each false alarm.
    pub verdicts: Vec<Verdict>,
    /// Every finding that was shown.
    pub findings: Vec<ncclscope_model::Finding>,
    /// At its end.
    pub health: ncclscope_model::Health,
    /// How the job was seen to divide its work.
    pub pipeline: Option<ncclscope_model::Pipeline>,
}

impl Score {
    /// Whether each fault was named with the right figure, and nothing else was.
    pub fn is_right(&self) -> bool {
        !self.verdicts.iter().any(|verdict| verdict.outcome.is_failure() || verdict.is_figure_off)
    }
}

impl DecodedRecording {
    /// Decodes all ranks.
    pub fn load(recording: Recording) -> Result<Self> {
        let calls = (0..recording.truth().ranks).map(|rank| recording.calls(rank)).collect::<Result<_>>()?;
        Ok(Self { recording, calls })
    }

    /// Ways in which the watching can go wrong, by name. None of them may change a verdict.
    pub fn troubles(&self) -> [(&'static str, Troubles); 6] {
        let truth = self.recording.truth();
        let midway = truth.time_of(truth.seconds / 4.0).as_nanos() as Nanos;
        let none = Troubles::default();
        let apart = Troubles { clock_offset: 60 * SECOND, drift_ppm: 100.0, ..none };
        [
            ("no trouble", none),
            ("clocks apart and drifting", apart),
            ("a clock stepped forward", Troubles { clock_step: Some((midway, 30 * SECOND)), ..apart }),
            ("a clock stepped back", Troubles { clock_step: Some((midway, -30 * SECOND)), ..apart }),
            (
                "replies late, lost and repeated",
                Troubles { late_replies: 0.05, lost_replies: 0.05, repeated_replies: 0.05, ..apart },
            ),
            ("an agent restarted", Troubles { agent_restarts_at: Some(midway), ..apart }),
        ]
    }

    /// Plays it with findings after 2 s of slowness or 5 s of stall. `seed` decides round trips, whom the
    /// troubles befall, and where in a round the job starts.
    pub fn play(&self, troubles: Troubles, seed: u64) -> Result<Score> {
        let starts_at = SECOND + (seed * 137 % 500) as Nanos * MILLISECOND;
        let job = RecordedJob::new(self.recording.truth(), &self.calls, starts_at)?;
        let ends_at = job.ends_at();
        let mut collector = Collector::new(job, settings(), troubles, seed);
        collector.run_until(ends_at + SECOND);
        let findings = collector.findings();
        let verdicts = judge(&truth::of(self.recording.truth(), starts_at), &findings);
        let snapshot = Snapshot { ended_at: Some(timestamp(ends_at)), ..collector.diagnosis.snapshot() };
        Ok(Score {
            verdicts,
            findings,
            health: snapshot.health(),
            pipeline: snapshot.details.pipeline.clone(),
        })
    }

    /// The most series that an agent has at any second, for each of its ranks.
    pub fn series_per_rank(&self) -> Result<usize> {
        let job = RecordedJob::new(self.recording.truth(), &self.calls, SECOND)?;
        let (ends_at, ranks) = (job.ends_at(), self.calls.len() / job.pods().len());
        let mut collector = Collector::new(job, settings(), Troubles::default(), 0);
        let counts = (1..=ends_at / SECOND + 1).map(|second| {
            collector.run_until(second * SECOND);
            collector.max_series().div_ceil(ranks)
        });
        Ok(counts.max().unwrap_or(0))
    }
}

fn settings() -> Settings {
    let (slow_for, stall_after) = (Duration::from_secs(2), Duration::from_secs(5));
    Settings { slow_for, late_for: slow_for, stall_after, ..Settings::default() }
}
