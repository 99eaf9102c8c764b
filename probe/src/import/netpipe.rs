//! NetPIPE's output. Before version 5 a line is bytes, Mbit/s and seconds; since, it is bytes, the mean, lowest and
//! highest Gbit/s, and microseconds. What it shows on a terminal is read too, since people keep that.

use itertools::Itertools;
use ncclscope_model::Place;

use super::files::lines;
use super::{GroupKey, ImportedRun, RunGroup, Tool, file_name};
use crate::Point;
use crate::measurement::median;
use crate::words::size;

const NAME: &str = "NetPIPE";

/// Below this, a terminal shows sizes exactly.
const MIN_ROUNDED_BYTES: u64 = 1000;
/// Of a title, before the first row.
const MAX_TITLE_LINES: usize = 10;
/// Below this size, a rate says more of a path's length than of its health.
const MIN_COMPARED_BYTES: u64 = 1 << 20;
/// As many as the judge needs to compare runs with each other.
const MIN_PAIRS: usize = 3;

/// There are none in another kind of file.
pub(super) fn parse(file: &str, text: &str) -> Result<Vec<ImportedRun>, String> {
    let shown: Vec<_> = lines(text).filter_map(|(line, number)| Some((shown_point(line)?, number))).collect();
    let points = if shown.is_empty() { columns(text)? } else { shown };
    Ok(sweeps(&points)?.into_iter().filter_map(|points| run(file, points)).collect())
}

fn run(file: &str, points: Vec<Point>) -> Option<ImportedRun> {
    let (last, peak) = (points.last()?, points.iter().map(Point::bits_per_second).reduce(f64::max)?);
    // The last sizes of a sweep differ by a few bytes between versions and options, and a terminal's are rounded.
    let about = 1 << last.bytes.saturating_add(3 + last.bytes / 1000).ilog2();
    let stem = file_name::stem(file);
    let stem = ["np.", "np_", "np-"].iter().find_map(|start| stem.strip_prefix(start)).unwrap_or(stem);
    let hosts = file_name::hosts(stem);
    Some(ImportedRun {
        file: file.to_owned(),
        test: NAME.to_owned(),
        tool: Tool::NetPipe,
        has_unnamed_hosts: hosts.is_none(),
        ranks: (hosts.unwrap_or_else(|| file_name::unnamed_hosts(file)))
            .map(|node| Place { node, ..Place::default() })
            .into(),
        bits_per_second: Some(peak as u64),
        rates: points.iter().map(|point| (point.bytes, point.bits_per_second())).collect(),
        points,
        likeness: GroupKey::new(NAME.to_owned(), &format!(" up to about {}", size(about)), String::new()),
        ..ImportedRun::default()
    })
}

/// NetPIPE ends a sweep early on a slow link, which would leave that link with nothing to be compared with. So where
/// more sweeps went further than these, their usual peak up to the same size is the reference.
pub(super) fn reference_of_short_sweeps(kind: &RunGroup, all: &[ImportedRun]) -> Option<u64> {
    let end =
        |run: &ImportedRun| run.rates.last().filter(|_| run.tool == Tool::NetPipe).map(|&(bytes, _)| bytes);
    let own_end = kind.runs.iter().filter_map(|run| end(run)).min()?;
    let is_longer = |run: &&ImportedRun| run.likeness != kind.runs[0].likeness && end(run) > Some(own_end);
    let longer = all.iter().filter(is_longer).collect_vec();
    let pairs = longer.iter().map(|run| run.nodes()).unique().count();
    if own_end.saturating_add(own_end / 1000) < MIN_COMPARED_BYTES
        || pairs < MIN_PAIRS.max(kind.runs.len() + 1)
    {
        return None;
    }
    let peak = |run: &ImportedRun| {
        let shared = run.rates.iter().filter(|&&(bytes, _)| bytes <= own_end.saturating_add(own_end / 1000));
        shared.map(|&(_, rate)| rate).reduce(f64::max)
    };
    median(longer.into_iter().filter_map(peak).collect()).map(|rate| rate as u64)
}

/// A run that was appended to a file begins at the first size again. Each point comes with its line's number.
fn sweeps(points: &[(Point, usize)]) -> Result<Vec<Vec<Point>>, String> {
    let Some((first, _)) = points.first() else { return Ok(Vec::new()) };
    // Sizes step back a little where their perturbations overlap.
    let follows = |size: u64, next: u64| next > size / 2 && (next != size || size >= MIN_ROUNDED_BYTES);
    let sweeps = points.chunk_by(|(one, _), (next, _)| follows(one.bytes, next.bytes));
    let sweep = |sweep: &[(Point, usize)]| match sweep[0] {
        (start, _) if start.bytes == first.bytes => Ok(sweep.iter().map(|&(point, _)| point).collect()),
        (_, number) => Err(format!(
            "NetPIPE's sizes are out of order at line {number}, as when runs are mixed; give each run a file"
        )),
    };
    sweeps.map(sweep).collect()
}

fn columns(text: &str) -> Result<Vec<(Point, usize)>, String> {
    let lines = lines(text).map(|(line, number)| (line.trim(), number));
    let mut lines = lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')).peekable();
    let mut points = Vec::new();
    while let Some((line, number)) = lines.next() {
        let is_row = || line.contains(' ') && line.split_whitespace().all(|word| word.parse::<f64>().is_ok());
        match point(line) {
            Some(point) => points.push((point, number)),
            // In another tool's table, a later row could fit by chance.
            None if points.is_empty() && (number > MAX_TITLE_LINES || is_row()) => break,
            None if points.len() == 1 && is_row() => return Ok(Vec::new()),
            // A title, or the last line of a run that was interrupted.
            None if points.is_empty() || lines.peek().is_none() => {}
            None => return Err(format!("line {number} is not one of NetPIPE's, though those before it are")),
        }
    }
    Ok(points)
}

/// From `7: 1.021 KB 500 times --> 3.5 Gbps in 2.3 usecs`, whatever comes before it.
fn shown_point(line: &str) -> Option<Point> {
    let (before, after) = line.split_once(" times -->")?;
    let (mut before, mut after) =
        (before.split_whitespace().rev(), after.split_once(" in ")?.1.split_whitespace());
    let number = |word: &str| word.parse().ok().filter(|number: &f64| number.is_normal() && *number > 0.0);
    let unit = match before.nth(1)? {
        "bytes" | "B" => 1.0,
        "KB" => 1e3,
        "MB" => 1e6,
        "GB" => 1e9,
        _ => return None,
    };
    let bytes = (number(before.next()?)? * unit).round() as u64;
    let time = number(after.next()?)?;
    let per_second = match after.next()?.trim_end_matches('s') {
        "nsec" => 1e9,
        "usec" => 1e6,
        "msec" => 1e3,
        "sec" => 1.0,
        _ => return None,
    };
    Some(Point::new(bytes, time / per_second))
}

/// Only a line whose rate follows from its size and time is NetPIPE's. It writes all but the size with decimals,
/// where other tools have a count of iterations.
fn point(line: &str) -> Option<Point> {
    let numbers = line.split_whitespace().enumerate().map(|(column, word)| {
        word.parse().ok().filter(|number: &f64| number.is_finite() && (column == 0 || word.contains('.')))
    });
    // The last is the rate's step in the file.
    let (bytes, rate, seconds, step) = match numbers.collect::<Option<Vec<_>>>()?[..] {
        [bytes, megabits, seconds] => (bytes, megabits * f64::from(1 << 20), seconds, 1.0),
        [bytes, gigabits, lowest, highest, microseconds] if (lowest..=highest).contains(&gigabits) => {
            (bytes, gigabits * 1e9, microseconds / 1e6, 1e6)
        }
        _ => return None,
    };
    let point = Point::new(bytes as u64, seconds);
    let is_near = |rate: f64| (point.bits_per_second() - rate).abs() <= 0.1 * rate + step;
    // With --bidir, the rate is that of both directions together.
    (bytes >= 1.0 && bytes.fract() == 0.0 && seconds > 0.0 && (is_near(rate) || is_near(rate / 2.0)))
        .then_some(point)
}
