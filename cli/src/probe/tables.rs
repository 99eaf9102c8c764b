//! Results as text.

use ncclscope_model::Link;
use ncclscope_probe::words::{count, rate, size, time};
use ncclscope_probe::{End, Measurement, Point, Transport, Verdict};
use ncclscope_probe_report::Results;

/// The sizes between the powers of two are left to the other formats.
pub(super) fn measurement(found: &Measurement) -> String {
    let Measurement { near, far, points, .. } = found;
    let is_end = |point: &Point| [points.first(), points.last()].contains(&Some(point));
    let shown = points.iter().filter(|point| point.bytes.is_power_of_two() || is_end(point));
    let rows = shown.map(|point| [size(point.bytes), time(point.seconds), rate(point.bits_per_second())]);
    let heading = ["size", "one way", "ping-pong"].map(str::to_owned);
    let curve: String =
        [heading].into_iter().chain(rows).map(|[a, b, c]| format!("{a:>10} {b:>10} {c:>14}\n")).collect();
    let (near, far) = (near.label(far), far.label(near));
    let figures = [
        ("latency".to_owned(), time(found.latency_seconds)),
        (format!("{near} to {far}"), rate(found.forward_bits_per_second as f64)),
        (format!("{far} to {near}"), rate(found.backward_bits_per_second as f64)),
    ];
    let width = figures[1].0.chars().count();
    let figures: String = figures.iter().map(|(name, figure)| format!("{name:width$}  {figure}\n")).collect();
    format!("{}\n\n{curve}\n{figures}\n", title(found))
}

/// As in "node1 (eth0, 100 Gbit/s) and node2 (eth0, 100 Gbit/s), over TCP".
fn title(found: &Measurement) -> String {
    let end = |end: &End, other| {
        let facts = match &end.gpu {
            Some(gpu) => vec![format!("GPU {}", gpu.bus_id)],
            None => {
                let speed = end.negotiated_bits_per_second.filter(|_| !end.is_virtual);
                end.interface.clone().into_iter().chain(speed.map(|speed| rate(speed as f64))).collect()
            }
        };
        if facts.is_empty() {
            end.label(other)
        } else {
            format!("{} ({})", end.label(other), facts.join(", "))
        }
    };
    let how = match found.transport {
        Transport::Tcp => "over TCP",
        Transport::Nccl if found.uses_rdma => "through NCCL, with RDMA",
        Transport::Nccl => "through NCCL, without RDMA",
    };
    format!("{} and {}, {how}", end(&found.near, &found.far), end(&found.far, &found.near))
}

/// The links come the slowest first.
pub(super) fn links(links: &[Link], verdict: Verdict) -> String {
    const MAX_ROWS: usize = 16;
    let rows = Vec::from_iter(links.iter().take(MAX_ROWS).map(|link| {
        (format!("{} to {}", link.from.port_name(), link.to.port_name()), link.bits_per_second.unwrap_or(0))
    }));
    let width = rows.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0);
    let rows: String =
        rows.iter().map(|(name, bits)| format!("{name:width$}  {}\n", rate(*bits as f64))).collect();
    let shown = if links.len() > MAX_ROWS {
        format!(", of which these are the {MAX_ROWS} slowest")
    } else {
        String::new()
    };
    format!("{verdict:?}: {} measured{shown}\n\n{rows}\n", count(links.len(), "link"))
}

pub(super) fn findings(results: &Results) -> String {
    let findings = results.paragraphs().into_iter();
    let findings = findings.map(|it| format!("{}: {} {}\n", it.kind, it.message, it.remedy));
    findings.chain(results.notes.iter().map(|note| format!("Note: {note}\n"))).collect()
}

pub(super) fn netpipe_5(points: &[Point]) -> String {
    let line = |point: &Point| {
        let seconds = [point.seconds, point.worst_seconds, point.best_seconds];
        let [usual, lowest, highest] = seconds.map(|seconds| point.bytes as f64 * 8e-9 / seconds);
        format!("{:10} {usual:11.6} {lowest:11.6} {highest:11.6} {:12.3}\n", point.bytes, point.seconds * 1e6)
    };
    points.iter().map(line).collect()
}

/// Its megabit is 2^20 bits.
pub(super) fn netpipe_3(points: &[Point]) -> String {
    let megabits = |point: &Point| point.bits_per_second() / f64::from(1 << 20);
    points
        .iter()
        .map(|point| format!("{:8} {:.6} {:12.8}\n", point.bytes, megabits(point), point.seconds))
        .collect()
}
