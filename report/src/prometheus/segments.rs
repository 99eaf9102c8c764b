//! The segments that the job named, from when each began.

use anyhow::Result;
use itertools::Itertools;
use jiff::Timestamp;

use super::reader::RangeReader;
use crate::TimelineBuilder;

pub(super) async fn read(reader: &RangeReader<'_>, timeline: &mut TimelineBuilder) -> Result<()> {
    let interval = reader.intervals.resources;
    let starts = reader.own("ncclscope_segment_start_time_seconds").over("max", interval);
    let all = reader.range("segments", &format!("max by (segment) ({starts})"), interval).await?;
    let starts = all.iter().flat_map(|series| {
        let since = |&(_, seconds): &(f64, f64)| Timestamp::from_millisecond((1e3 * seconds) as i64).ok();
        series.samples.iter().filter_map(since).dedup().map(move |since| (since, series.label("segment")))
    });
    starts.sorted().for_each(|(since, name)| timeline.note_segment(since, name));
    Ok(())
}
