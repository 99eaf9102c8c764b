//! `report --bundle`: all that a vendor's ticket needs, made from the redacted report and from nothing else.

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use ncclscope_model::words::{count, plain};
use ncclscope_model::{Finding, Place};
use ncclscope_report::Report;

use super::redact::redacted;

const FOLDER: &str = "ncclscope-bundle";

/// Each of the `earlier` attempts gets a folder of its own.
pub(super) fn of(report: &Report, earlier: &[(u32, Report)], now: Timestamp) -> Result<Vec<u8>> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    let earlier = earlier.iter().map(|(attempt, report)| (format!("{FOLDER}/attempt-{attempt}"), report));
    for (folder, report) in [(FOLDER.into(), report)].into_iter().chain(earlier) {
        let report = redacted(report)?;
        let files = [
            ("summary.txt", summary(&report)),
            ("report.html", report.to_html()),
            ("report.json", report.to_json()),
            ("ranks.csv", ranks(&report.places)),
        ];
        for (name, text) in files {
            let mut header = tar::Header::new_gnu();
            header.set_size(text.len() as u64);
            header.set_mode(0o644);
            header.set_uid(0);
            header.set_gid(0);
            header.set_mtime(now.as_second().unsigned_abs());
            archive.append_data(&mut header, format!("{folder}/{name}"), text.as_bytes())?;
        }
    }
    Ok(archive.into_inner()?.finish()?)
}

/// To paste into the ticket itself.
fn summary(report: &Report) -> String {
    let mut lines = vec![report.verdict(), String::new()];
    if let Some(job) = &report.job {
        lines.push(format!("Job: {}", job.name));
        lines.extend(job.ids.iter().map(|id| format!("{}: {}", id.name, id.value)));
        lines.push(format!("Seen: from {:.0} to {:.0}", job.since, job.until));
        lines.extend(job.gpu_model.iter().map(|model| format!("GPU: {model}")));
        lines.extend(job.nccl_version.iter().map(|version| format!("NCCL: {version}")));
    }
    lines.push(format!("Size: {} on {}", count(report.ranks, "rank"), count(report.nodes, "node")));
    lines.extend(report.settings.iter().map(|setting| format!("Setting: {setting}")));
    lines.push(format!("Made by: ncclscope {}", env!("CARGO_PKG_VERSION")));
    lines.extend(report.notes.iter().map(|note| format!("Note: {note}")));
    lines.extend(report.findings.iter().flat_map(|it| finding(report, it)));
    lines.iter().map(|line| plain(line) + "\n").collect()
}

fn finding(report: &Report, finding: &Finding) -> Vec<String> {
    let mut lines =
        vec![String::new(), format!("== {}", finding.headline()), finding.text(), report.cost_of(finding)];
    lines.extend(finding.location.places().map(|place| {
        let known = COLUMNS.iter().zip(cells(place)).filter(|(_, value)| !value.is_empty());
        format!("At: {}", Vec::from_iter(known.map(|(name, value)| format!("{name} {value}"))).join(", "))
    }));
    let whereabouts = report.whereabouts.get(&finding.id).map(|lines| ("What each rank was doing", lines));
    for (heading, body) in finding.evidence.iter().map(|it| (&*it.summary, &it.lines)).chain(whereabouts) {
        lines.extend([String::new(), heading.into()]);
        lines.extend(body.iter().map(|line| format!("    {line}")));
    }
    lines
}

const COLUMNS: [&str; 6] = ["rank", "node", "pod", "gpu", "gpu_uuid", "nics"];

fn cells(Place { rank, node, pod, gpu, gpu_uuid, nics }: &Place) -> [String; 6] {
    let [rank, pod, gpu, gpu_uuid] =
        [&rank.map(|rank| rank.to_string()), pod, gpu, gpu_uuid].map(|it| it.clone().unwrap_or_default());
    [rank, node.clone(), pod, gpu, gpu_uuid, nics.join(" ")]
}

fn ranks(places: &[Place]) -> String {
    // A spreadsheet would run a cell that begins like a formula.
    let quoted = |cell: String| {
        let guard = if cell.starts_with(['=', '+', '-', '@']) { "'" } else { "" };
        format!("\"{guard}{}\"", plain(&cell).replace('"', "\"\""))
    };
    let mut places = Vec::from_iter(places);
    places.sort();
    let rows = places.into_iter().map(|place| cells(place).map(quoted).join(","));
    [COLUMNS.join(",")].into_iter().chain(rows).map(|row| row + "\n").collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_are_listed_in_order_and_a_name_stays_text() {
        let place = |rank, node: &str| Place { rank: Some(rank), node: node.into(), ..Place::default() };
        assert_eq!(
            Vec::from_iter(ranks(&[place(1, "=sum(\"a\",\n1)"), place(0, "node0")]).lines()),
            [
                "rank,node,pod,gpu,gpu_uuid,nics",
                r#""0","node0","","","","""#,
                r#""1","'=sum(""a"", 1)","","","","""#
            ]
        );
    }
}
