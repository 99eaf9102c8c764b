//! What a finding cost: how long training steps took while it was open, against while none was.

use ncclscope_model::{Finding, FindingKind};

use crate::comparison::STEPS_VARY_BY;
use crate::segment::percentile;
use crate::verdict::MOST_FINDINGS;
use crate::{Report, Resource, SegmentKind, words};

pub(crate) struct Slowdowns<'a> {
    report: &'a Report,
    /// The name of the steps' series, and its median outside all findings.
    usual: Option<(&'a str, f64)>,
}

impl<'a> Slowdowns<'a> {
    pub(crate) fn of(report: &'a Report) -> Self {
        let usual = report.timeline.as_ref().and_then(|timeline| {
            let steps = timeline.series.iter().find(|series| series.resource == Resource::Step)?;
            let findings = report.segments.iter().filter(|segment| segment.kind == SegmentKind::Finding);
            let sample_at = |time: jiff::Timestamp| {
                time.duration_since(timeline.since).as_secs_f64() / timeline.step_seconds
            };
            let mut means = steps.mean.clone();
            for finding in findings.take(MOST_FINDINGS) {
                let touched = sample_at(finding.since) as usize
                    ..means.len().min(sample_at(finding.until).ceil() as usize);
                means.get_mut(touched).unwrap_or_default().fill(None);
            }
            let median = percentile(&mut Vec::from_iter(means.iter().flatten().map(|mean| mean.0)), 0.5)?;
            Some((steps.name.as_str(), median))
        });
        Self { report, usual }
    }

    /// A sentence, if steps were longer. In a hang or a stall there are none.
    pub(crate) fn during(&self, finding: &Finding) -> Option<String> {
        let is_stop = matches!(finding.kind, FindingKind::Hang | FindingKind::StalledLink);
        let (series, usual) = self.usual.filter(|_| !is_stop)?;
        let segment = self.report.segments.iter().find(|it| it.finding.as_ref() == Some(&finding.id))?;
        let slow = segment.statistics.iter().find(|it| it.series == series)?.p50.0;
        (slow > usual * STEPS_VARY_BY).then(|| {
            format!("Meanwhile a training step took {} instead of {}.", words::time(slow), words::time(usual))
        })
    }
}
