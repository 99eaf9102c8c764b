//! How the ranks are set up, with notes on what was set up badly from the start.

use std::collections::BTreeMap;

use itertools::Itertools;
use ncclscope_model::{Details, words};

use crate::job::JobContext;
use crate::lifecycle::Lifecycle;
use crate::source::{Registration, Source};
use ncclscope_model::evidence::Evidence;

const GPUDIRECT: &str = "GPUDirect";
const VERSION: &str = "NCCL";
const UNSET: &str = "unset";
const MAX_SETTINGS: usize = 32;
const MAX_DIFFERENCES: usize = 3;

#[derive(Default)]
struct SetupSource {
    notes: Vec<String>,
    version: Option<String>,
    settings: Vec<String>,
    /// Of the roster that they were made from. One that has shrunk says less.
    ranks: usize,
}

inventory::submit!(Registration::of::<SetupSource>());

impl Source for SetupSource {
    fn conclude(&mut self, job: &mut JobContext, _: &Lifecycle) -> Vec<Evidence> {
        if job.has_roster_changed {
            let ranks =
                Vec::from_iter(job.roster.working().filter_map(|(_, it)| Some((it.place.rank?, &*it.setup))));
            if ranks.len() >= self.ranks {
                let settings = by_name(&ranks);
                (self.ranks, self.notes, self.settings) = (ranks.len(), notes(&settings), lines(&settings));
                self.version =
                    settings.get(VERSION).map(|values| values.keys().take(MAX_DIFFERENCES).join(", "));
            }
        }
        Vec::new()
    }

    fn details(&self, _: &JobContext, details: &mut Details) {
        details.notes.extend_from_slice(&self.notes);
        (details.nccl_version, details.settings) = (self.version.clone(), self.settings.clone());
    }
}

/// By a setting's name and its value, the ranks that have it.
type Settings<'a> = BTreeMap<&'a str, BTreeMap<&'a str, Vec<u32>>>;

fn by_name<'a>(ranks: &[(u32, &'a str)]) -> Settings<'a> {
    let mut alike = BTreeMap::<&str, Vec<u32>>::new();
    ranks.iter().for_each(|&(number, setup)| alike.entry(setup).or_default().push(number));
    let names = alike.keys().flat_map(|setup| settings(setup)).map(|(name, _)| name).sorted().dedup();
    let mut all = Settings::new();
    for name in names.take(MAX_SETTINGS) {
        for (setup, numbers) in &alike {
            let value = settings(setup).find(|it| it.0 == name).map_or(UNSET, |it| it.1);
            all.entry(name).or_default().entry(value).or_default().extend(numbers);
        }
    }
    all
}

fn lines(settings: &Settings) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, values) in settings.iter().filter(|(name, _)| **name != VERSION) {
        for (value, numbers) in values.iter().filter(|(value, _)| **value != UNSET).take(MAX_DIFFERENCES) {
            let whose = (values.len() > 1).then(|| format!(" on {}", words::ranks(numbers.clone())));
            lines.push(format!("{name}={value}{}", whose.unwrap_or_default()));
        }
    }
    lines
}

fn notes(settings: &Settings) -> Vec<String> {
    let (mut notes, mut differences) = (Vec::new(), Vec::new());
    for (&name, values) in settings {
        if let Some(off) = values.get("off").filter(|_| name == GPUDIRECT) {
            notes.push(format!(
                "GPUDirect RDMA is off on {}, so data is copied through the host's memory. Check NCCL_NET_GDR_LEVEL, \
                 and load nvidia_peermem or use a driver with DMA-BUF.",
                words::ranks(off.clone())
            ));
        } else if values.len() > 1 {
            let mut values = Vec::from_iter(values);
            values.sort_by_key(|(_, numbers)| numbers.len());
            let ((rare, numbers), (usual, _)) = (values[0], values[values.len() - 1]);
            differences.push(format!(
                "{name} is {rare} on {}, and {usual} on others",
                words::ranks(numbers.clone())
            ));
        }
    }
    differences.truncate(MAX_DIFFERENCES);
    if !differences.is_empty() {
        notes.push(format!(
            "The ranks are not set up alike, which can slow or hang a job: {}.",
            differences.join("; ")
        ));
    }
    notes
}

fn settings(setup: &str) -> impl Iterator<Item = (&str, &str)> {
    setup.split(' ').filter_map(|entry| entry.split_once('=')).take(MAX_SETTINGS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ranks_that_differ_are_named_and_ranks_that_agree_need_no_note() {
        let usual = "NCCL=2.28.9 NCCL_ALGO=Ring";
        assert_eq!(notes(&by_name(&[(0, usual), (1, usual)])), [""; 0]);
        let mixed = by_name(&[(0, usual), (1, "NCCL=2.27.7 GPUDirect=off"), (2, usual)]);
        assert_eq!(lines(&mixed), ["GPUDirect=off on rank 1", "NCCL_ALGO=Ring on ranks 0, 2"]);
        let [gpudirect, unlike] = &notes(&mixed)[..] else { panic!() };
        assert!(gpudirect.starts_with("GPUDirect RDMA is off on rank 1,"), "{gpudirect}");
        let expected = ": NCCL is 2.27.7 on rank 1, and 2.28.9 on others; NCCL_ALGO is unset on rank 1, and Ring on others.";
        assert!(unlike.ends_with(expected), "{unlike}");
    }
}
