//! A job's links, and their rates over time.

use crate::{Report, TimelineBuilder};
use anyhow::Result;
use ncclscope_model::{Fit, Link, Place};
use ncclscope_prometheus::Series;

use super::findings::place;
use super::reader::RangeReader;

const ENDS: &str = "from_node, from_rank, to_node, to_rank";

pub(super) async fn read(
    reader: &RangeReader<'_>,
    timeline: &mut TimelineBuilder,
    report: &mut Report,
) -> Result<()> {
    let latest =
        async |name: &str| reader.last_values("links", &format!("ncclscope_link_{name}"), ends).await;
    let (rates, mut bytes) = (latest("rate_bytes_per_second").await?, latest("sent_bytes_total").await?);
    let (latencies, fitted) =
        (latest("latency_seconds").await?, latest("fitted_rate_bytes_per_second").await?);
    rates.keys().for_each(|ends| _ = bytes.entry(ends.clone()).or_default());
    let bits = |bytes: &f64| (8.0 * bytes).round() as u64;
    let link = |(ends, bytes): ((Place, Place), f64)| Link {
        bytes: bytes as u64,
        bits_per_second: rates.get(&ends).map(bits),
        fit_of_fastest: (fitted.get(&ends))
            .map(|rate| Fit { latency_seconds: latencies.get(&ends).copied(), bits_per_second: bits(rate) }),
        from: ends.0,
        to: ends.1,
        ..Link::default()
    };
    report.links = bytes.into_iter().map(link).collect();

    let counts = reader.own("ncclscope_job_links");
    let all = reader.figure(&format!("sum(max by (state) ({}))", counts.selector)).await?;
    if let Some(all) = all.map(|all| all as usize).filter(|&all| all > report.links.len()) {
        let kept = report.links.len();
        let note = format!("Of the job's {all} links, Prometheus holds the {kept} that were slowest.");
        report.notes.push(note);
    }

    let (rate, interval) = (reader.own("ncclscope_link_rate_bytes_per_second"), reader.intervals.links);
    let [mean, least] =
        ["avg", "min"].map(|function| format!("8 * min by ({ENDS}) ({})", rate.over(function, interval)));
    let mut histories = reader.pairs("links' rates", (mean, Some(least)), interval).await?;
    // A timeline builder has room for only so many, and takes those that come first.
    histories.sort_by_cached_key(|(_, samples)| samples.iter().map(|&(_, mean, _)| mean as u64).min());
    for (series, samples) in histories {
        let Some(ends) = ends(&series) else { continue };
        samples
            .into_iter()
            .for_each(|(span, mean, least)| timeline.note_link(&span, ends.clone(), mean, least));
    }
    Ok(())
}

fn ends(series: &Series) -> Option<(Place, Place)> {
    place(series, "from").zip(place(series, "to"))
}
