//! What the page's script is given: the report, with its links made small enough for any job.

use std::collections::BTreeMap;

use itertools::Itertools;
use ncclscope_model::{Fit, Link, Pipeline, Place};
use serde::Serialize;

use crate::verdict::Blame;
use crate::{Job, Operation, Report, Segment, Timeline};

/// The blamed and the slowest are kept.
const MAX_LINKS: usize = 8192;
/// Of those, so many keep their times by size.
const MAX_WITH_SIZES: usize = 1024;
/// Those on the nodes that findings name are kept.
const MAX_RANKS: usize = 512;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ReportData<'a> {
    ranks: usize,
    nodes: usize,
    job: &'a Option<Job>,
    segments: &'a [Segment],
    /// For each segment.
    suggestions: Vec<Vec<String>>,
    timeline: &'a Option<Timeline>,
    operations: &'a [Operation],
    pipeline: &'a Option<Pipeline>,
    rank_places: &'a [Place],
    settings: &'a [String],
    /// The ends of links, by rank.
    places: Vec<&'a Place>,
    /// Worst first.
    links: Vec<LinkRow>,
    all_links: usize,
    /// Of the first of those links.
    fastest_by_size: Vec<&'a [(u32, f64)]>,
    /// Those that blame a link, by their index in the report.
    blames: BTreeMap<usize, BlamedLink<'a>>,
}

/// A link's index in the report, the indexes of its ends, its bytes, rate and fits, and the finding that blames it.
#[derive(Serialize)]
struct LinkRow(usize, usize, usize, u64, Option<u64>, Option<FitLine>, Option<FitLine>, Option<usize>);

/// Latency and rate.
type FitLine = (Option<f64>, u64);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct BlamedLink<'a> {
    id: &'a str,
    is_open: bool,
    rate: Option<u64>,
    expected: Option<u64>,
}

pub(super) fn of(report: &Report) -> ReportData<'_> {
    let blame = Blame::of(&report.findings);
    let mut links: Vec<_> =
        report.links.iter().enumerate().map(|(index, it)| (index, it, blame.for_link(it))).collect();
    links.sort_by_key(|(_, link, finding)| {
        (finding.unwrap_or(usize::MAX), link.bits_per_second.unwrap_or(u64::MAX))
    });
    links.truncate(MAX_LINKS);

    let places = links.iter().flat_map(|(_, link, _)| [&link.from, &link.to]).sorted().dedup().collect_vec();
    let row = |&(index, link, finding): &(usize, &Link, Option<usize>)| {
        let end = |place| places.binary_search(&place).unwrap_or_default();
        let line = |fit: Option<Fit>| fit.map(|fit| (fit.latency_seconds, fit.bits_per_second));
        let (fastest, all) = (line(link.fit_of_fastest), line(link.fit_of_all));
        let (from, to) = (end(&link.from), end(&link.to));
        LinkRow(index, from, to, link.bytes, link.bits_per_second, fastest, all, finding)
    };
    let accusation = |index: usize| {
        let finding = &report.findings[index];
        let (rate, expected) =
            (finding.measure.bits_per_second(), finding.measure.expected_bits_per_second());
        (index, BlamedLink { id: &finding.id, is_open: finding.is_open(), rate, expected })
    };
    ReportData {
        ranks: report.ranks,
        nodes: report.nodes,
        job: &report.job,
        segments: &report.segments,
        suggestions: report.segments.iter().map(|it| report.suggestions_for(it)).collect(),
        timeline: &report.timeline,
        operations: &report.operations,
        pipeline: &report.pipeline,
        rank_places: &report.places[..report.places.len().min(MAX_RANKS)],
        settings: &report.settings,
        links: links.iter().map(row).collect(),
        blames: links.iter().filter_map(|link| link.2).map(accusation).collect(),
        fastest_by_size: links.iter().take(MAX_WITH_SIZES).map(|it| &it.1.fastest_by_size[..]).collect(),
        all_links: report.links.len(),
        places,
    }
}
