//! Separates the lines of processes that wrote to one log at once, as under pdsh or `kubectl logs --prefix`.
//!
//! A prefix can hold both a name and a time, in any format. No launcher is known here: a field of the prefix names
//! the writer if grouping by it leaves the runs no less complete, which grouping by a time does not.

use std::collections::HashMap;

use super::line::LogLine;
use super::prefix;
use super::section::{Section, assemble};

/// Of a prefix, no more are tried.
const MAX_FIELDS: usize = 16;

/// Each writer's lines, in the order that the writers first appear.
pub(super) fn separate<'a>(lines: &[&'a str]) -> Vec<Vec<&'a str>> {
    group(lines.iter().map(|&line| (line, line)), &naming_fields(lines))
}

fn naming_fields(lines: &[&str]) -> Vec<usize> {
    let known = lines.iter().filter_map(|&text| Some((text, LogLine::parse(text)?)));
    // Any rank may complain, while one writes all else.
    let known: Vec<_> =
        known.filter(|(_, line)| !matches!(line, LogLine::Complaint(_) | LogLine::Mention(_))).collect();
    let prefixes = known.iter().filter_map(|(text, _)| prefix::of_comment(text));
    let width = prefixes.map(|prefix| prefix::fields(prefix).count()).max().unwrap_or(0);
    let varies = |&field: &usize| {
        known.windows(2).any(|two| prefix::fields(two[0].0).nth(field) != prefix::fields(two[1].0).nth(field))
    };
    let missing_parts = |fields: &[usize]| -> usize {
        let streams = group(known.iter().map(|(text, line)| (*text, line)), fields);
        let sections = streams.into_iter().flat_map(|lines| assemble(lines.into_iter().cloned()));
        sections.map(|section: Section| section.missing_parts()).sum()
    };
    let mut candidates: Vec<_> = (0..width.min(MAX_FIELDS)).filter(varies).collect();
    let mut chosen = Vec::new();
    loop {
        let with = |&field: &usize| (missing_parts(&[&chosen[..], &[field]].concat()), field);
        match candidates.iter().map(with).min() {
            Some((missing, field)) if missing <= missing_parts(&chosen) => {
                candidates.retain(|&other| other != field);
                chosen.push(field);
            }
            _ => return chosen,
        }
    }
}

fn group<'a, T>(lines: impl Iterator<Item = (&'a str, T)>, fields: &[usize]) -> Vec<Vec<T>> {
    let (mut streams, mut indices) = (Vec::new(), HashMap::new());
    for (text, line) in lines {
        let writer: Vec<_> = fields.iter().map(|&field| prefix::fields(text).nth(field)).collect();
        let index = *indices.entry(writer).or_insert_with(|| {
            streams.push(Vec::new());
            streams.len() - 1
        });
        streams[index].push(line);
    }
    streams
}
