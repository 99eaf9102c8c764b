//! Gathers one writer's lines into runs, and finds the runs whose lines are mixed.

use std::collections::{BTreeMap, HashSet};
use std::mem;
use std::ops::Range;

use super::line::{LogLine, RankLine, ResultRow};

/// One run's lines, as far as they have come.
#[derive(Default)]
pub(super) struct Section<'a> {
    pub(super) name: Option<&'a str>,
    pub(super) settings: Option<[&'a str; 2]>,
    pub(super) ranks: BTreeMap<u32, RankLine<'a>>,
    pub(super) has_milliseconds: bool,
    pub(super) rows: Vec<ResultRow<'a>>,
    pub(super) gigabytes_per_second: Option<f64>,
    pub(super) has_wrong_values: bool,
    pub(super) complaint: Option<&'a str>,
}

pub(super) fn assemble<'a>(lines: impl Iterator<Item = LogLine<'a>>) -> Vec<Section<'a>> {
    let (mut sections, mut current) = (Vec::new(), Section::default());
    // Processes that start together write their headers before any goes on.
    let (mut before_settings, mut before_ranks) = (Vec::new(), Vec::new());
    let (mut mentioned, mut averages, mut open_checks) = (None, HashSet::new(), 0_usize);
    for line in lines {
        match line {
            LogLine::Check { .. } => open_checks += 1,
            LogLine::Average(average) => {
                let is_new = averages.insert(average.to_bits());
                // A script's summary repeats averages, without the check that comes before each.
                if !is_new && open_checks == 0 && current.gigabytes_per_second.is_some() {
                    continue;
                }
                open_checks = open_checks.saturating_sub(1);
            }
            _ => {}
        }
        if !current.takes(&line) {
            if current.is_only_header() {
                if current.settings.is_some() { &mut before_ranks } else { &mut before_settings }
                    .push(sections.len());
            }
            sections.push(mem::take(&mut current));
            let waiting = match line {
                LogLine::Settings(_) => before_settings.pop(),
                LogLine::RankLine(_) => before_ranks.pop(),
                _ => None,
            };
            current = waiting.map(|index| mem::take(&mut sections[index])).unwrap_or_default();
        }
        match line {
            LogLine::Name(name) => current.name = Some(name),
            LogLine::Settings(settings) => {
                (current.settings, current.name) = (Some(settings), current.name.or(mentioned.take()));
            }
            LogLine::RankLine(rank) => drop(current.ranks.insert(rank.number, rank)),
            LogLine::OldHeadings => current.has_milliseconds = true,
            LogLine::ResultRow(row) => current.rows.push(row),
            LogLine::Check { has_wrong_values } => current.has_wrong_values |= has_wrong_values,
            LogLine::Average(average) => current.gigabytes_per_second = Some(average),
            LogLine::Complaint(_) if current.gigabytes_per_second.is_some() => {}
            LogLine::Complaint(complaint) => current.complaint = current.complaint.or(Some(complaint)),
            LogLine::Mention(test) => mentioned = Some(test),
        }
    }
    sections.push(current);
    sections.retain(|section| section.has_header() || section.gigabytes_per_second.is_some());
    sections
}

/// The stretches in which runs wrote at the same time, in order. There, a run's average may be another's.
pub(super) fn mixed(sections: &[Section]) -> Vec<Range<usize>> {
    let (mut ranges, mut unfinished) = (Vec::<Range<usize>>::new(), Vec::<usize>::new());
    for (index, section) in sections.iter().enumerate() {
        let interrupted = unfinished.last().copied().filter(|&last| last + 1 == index);
        let (has_begun, has_ended) = (section.ranks.contains_key(&0), section.gigabytes_per_second.is_some());
        let other = if has_ended && !has_begun {
            unfinished.pop()
        } else {
            interrupted.filter(|&last| section.has_lines_of(&sections[last]))
        };
        if let Some(mut start) = other {
            while start > 0 && sections[start - 1].stops_before_rows() {
                start -= 1;
            }
            while let Some(earlier) = ranges.pop_if(|earlier| earlier.end > start) {
                start = start.min(earlier.start);
            }
            ranges.push(start..index + 1);
        }
        if has_begun && !has_ended {
            unfinished.push(index);
        }
    }
    ranges
}

impl Section<'_> {
    fn takes(&self, line: &LogLine) -> bool {
        let is_finished = self.gigabytes_per_second.is_some();
        let is_past_ranks = is_finished || !self.rows.is_empty() || self.complaint.is_some();
        let is_past_settings = is_past_ranks || self.settings.is_some() || !self.ranks.is_empty();
        match line {
            LogLine::Name(_) => !is_past_settings && self.name.is_none(),
            LogLine::Settings(_) => !is_past_settings,
            LogLine::RankLine(rank) => !is_past_ranks && !self.ranks.contains_key(&rank.number),
            LogLine::OldHeadings | LogLine::ResultRow(_) | LogLine::Check { .. } | LogLine::Average(_) => {
                !is_finished
            }
            LogLine::Complaint(_) | LogLine::Mention(_) => true,
        }
    }

    fn has_header(&self) -> bool {
        self.name.is_some() || self.settings.is_some() || !self.ranks.is_empty()
    }

    fn is_only_header(&self) -> bool {
        self.has_header() && self.ranks.is_empty() && self.stops_before_rows()
    }

    fn stops_before_rows(&self) -> bool {
        self.rows.is_empty() && self.gigabytes_per_second.is_none() && self.complaint.is_none()
    }

    /// Of the five that a whole run has.
    pub(super) fn missing_parts(&self) -> usize {
        let (has_ranks, has_rows) = (!self.ranks.is_empty(), !self.rows.is_empty());
        let has_average = self.gigabytes_per_second.is_some();
        let parts = [self.name.is_some(), self.settings.is_some(), has_ranks, has_rows, has_average];
        parts.into_iter().filter(|is_there| !is_there).count()
    }

    /// Whether it has more than one run could write: sizes out of turn, or both an error and an average.
    fn has_lines_of(&self, unfinished: &Self) -> bool {
        let sizes = || self.rows.iter().map(|row| row.bytes);
        let restart = (sizes().max(), sizes().next());
        let is_out_of_turn = |(size, next)| 0 < next && next <= size && (Some(size), Some(next)) != restart;
        let has_both = self.complaint.is_some() && self.gigabytes_per_second.is_some();
        sizes().zip(sizes().skip(1)).any(is_out_of_turn) || (has_both && unfinished.complaint.is_none())
    }

    /// Ranks are numbered from 0. The last ones are missed only by the bus bandwidth, which for most collectives is
    /// the algorithm's times (n - 1) / n, or twice that.
    pub(super) fn lacks_ranks(&self) -> bool {
        let count = self.ranks.len();
        let implies_more = |row: &ResultRow| {
            // Both have two decimals.
            let (factor, error) =
                (row.bus_bandwidth / row.algorithm_bandwidth, 0.002 + 0.02 / row.algorithm_bandwidth);
            (factor - 1.0).abs() > error && factor - error > factor.ceil() * (1.0 - 1.0 / count as f64)
        };
        let is_uneven = self.name.is_some_and(|name| name.contains("alltoallv"));
        self.ranks.last_key_value().is_none_or(|(&last, _)| last as usize >= count)
            || (!is_uneven && self.rows.last().is_some_and(implies_more))
    }

    /// Whether a log that ends with this word was cut within its average.
    pub(super) fn is_cut_at(&self, last_word: &str) -> bool {
        let mean = self.rows.iter().map(|row| row.bus_bandwidth).sum::<f64>() / self.rows.len() as f64;
        self.gigabytes_per_second
            .is_some_and(|average| last_word.parse() == Ok(average) && average < 0.9 * mean)
    }
}
