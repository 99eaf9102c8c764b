//! A job's findings, put together again from their series.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;
use ncclscope_model::{Finding, FindingKind, Location, Measure, Place};
use ncclscope_prometheus::Series;
use strum::IntoEnumIterator;

use super::last_seen;
use super::reader::RangeReader;

/// `told_until` is the time of the job's last diagnosis.
pub(super) async fn read(reader: &RangeReader<'_>, told_until: f64) -> Result<Vec<Finding>> {
    let mut described = reader.latest("findings", "ncclscope_finding_info").await?;
    if described.is_empty() {
        return Ok(Vec::new());
    }
    // Each wording is a series of its own. The last is the one that says it has ended, or was there at the end.
    let info = reader.own("ncclscope_finding_info").selector;
    let at_the_end = reader.client.instant(&info, Some(reader.run.span.end)).await?;
    let is_current = |it: &Series| at_the_end.iter().any(|last| last.label("message") == it.label("message"));
    described.sort_by_cached_key(|it| (last_seen(it), it.value() == 0.0, is_current(it)));

    let figures = async |name: &str| {
        let by_id = |series: &Series| Some(series.label("finding").to_owned());
        reader.last_values("findings", &format!("ncclscope_finding_{name}"), by_id).await
    };
    let (since, until) = (figures("start_time_seconds").await?, figures("end_time_seconds").await?);
    let (detected, delay) = (figures("detection_time_seconds").await?, figures("delay_seconds").await?);
    let rate = figures("rate_bytes_per_second").await?;
    let expected = figures("expected_rate_bytes_per_second").await?;
    let lost = figures("lost_seconds").await?;
    let seen = reader.seen("findings", "max", "ncclscope_finding_start_time_seconds").await?;

    let finding = |(id, series): (&str, &Series)| {
        let time =
            |of: &BTreeMap<String, f64>| Timestamp::from_millisecond((of.get(id)? * 1e3).round() as i64).ok();
        let bits = |of: &BTreeMap<String, f64>| of.get(id).map(|bytes| (8.0 * bytes).round() as u64);
        let kind = FindingKind::iter().find(|kind| kind.to_string() == series.label("kind"))?;
        let [from, to, at] = ["from", "to", "at"].map(|side| place(series, side));
        let location = Location::of_fields(series.labels.get("shared").cloned(), from, to, at);
        let mut finding = Finding {
            measure: Measure::of_fields(bits(&rate), bits(&expected), delay.get(id).copied()),
            cause: series.label("cause").parse().ok(),
            suspect_end: series.label("suspect_end").parse().ok(),
            message: series.label("message").into(),
            remedy: series.label("remedy").into(),
            detected_at: time(&detected).or(time(&since))?,
            until: time(&until),
            is_end_unseen: series.label("end") == "unseen",
            lost_seconds: lost.get(id).copied(),
            ..Finding::new(id, kind, location, time(&since)?)
        };
        // Its series ended before the job's did, as when the job was created again.
        let seen_at = seen.iter().filter(|it| it.label("finding") == id).map(Series::value).reduce(f64::max);
        if let Some(at) = seen_at.filter(|&at| finding.is_open() && !reader.has_lasted(at, told_until)) {
            finding.lose_sight(Timestamp::from_second(at as i64).ok()?);
        }
        Some(finding)
    };
    let last_words = BTreeMap::from_iter(described.iter().map(|series| (series.label("finding"), series)));
    let mut findings: Vec<_> = last_words.into_iter().filter_map(finding).collect();
    findings.retain(|it| it.until.is_none_or(|until| until > reader.run.span.start));
    findings.sort_by_key(Finding::worst_first);
    Ok(findings)
}

/// From the labels that start with `from`, `to` or `at`.
pub(super) fn place(series: &Series, side: &str) -> Option<Place> {
    let label =
        |name| series.labels.get(&format!("{side}_{name}")).filter(|value| !value.is_empty()).cloned();
    Some(Place {
        rank: label("rank").and_then(|rank| rank.parse().ok()),
        node: label("node")?,
        pod: label("pod"),
        gpu: label("gpu"),
        gpu_uuid: label("gpu_uuid"),
        nics: label("nics").iter().flat_map(|nics| nics.split(',')).map(Into::into).collect(),
    })
}
