//! What a job's page needs beyond its findings: its history, its links, and each rank's place and whereabouts. It is
//! stored as gzipped JSON, in which a field can be added but never renamed or removed.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::sync::Arc;

use anyhow::{Result, ensure};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use ncclscope_model::{Details, Link, Links, Pipeline, Place, Snapshot};
use ncclscope_report::History;
use serde::{Deserialize, Serialize};

/// Compressed.
pub(crate) const MAX_DETAILS_BYTES: usize = 256 << 10;
/// Of one list's JSON. It is halved until the whole fits, and each list has what matters most at its start.
const MAX_LIST_BYTES: usize = 1 << 20;
const MIN_LIST_BYTES: usize = 4 << 10;
/// More than we write.
const MAX_JSON_BYTES: u64 = 8 << 20;

/// Only a job that is being followed needs them uncompressed.
#[derive(Clone, Debug)]
pub(crate) enum KeptDetails {
    Live(Box<JobDetails>),
    Compressed(Arc<[u8]>),
}

#[derive(Clone, Debug)]
pub(crate) struct JobDetails {
    pub history: History,
    /// From before the job's pods began to go.
    pub latest: Arc<Details>,
    /// By finding, in full.
    pub whereabouts: BTreeMap<String, Arc<[String]>>,
    operations: u64,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    history: History,
    links: Vec<Link>,
    places: Vec<Place>,
    whereabouts: BTreeMap<String, Vec<String>>,
    pipeline: Option<Pipeline>,
    nccl_version: Option<String>,
    settings: Vec<String>,
}

impl KeptDetails {
    /// `None` if they cannot be made to fit.
    pub(crate) fn compressed(&self) -> Option<Arc<[u8]>> {
        match self {
            Self::Live(details) => details.compress(),
            Self::Compressed(bytes) => Some(bytes.clone()),
        }
    }

    pub(crate) fn into_live(self) -> Result<Box<JobDetails>> {
        match self {
            Self::Live(details) => Ok(details),
            Self::Compressed(bytes) => JobDetails::decompress(&bytes).map(Box::new),
        }
    }
}

impl JobDetails {
    pub(super) fn new(since: Timestamp) -> Self {
        Self {
            history: History::new(since),
            latest: Arc::default(),
            whereabouts: BTreeMap::new(),
            operations: 0,
        }
    }

    /// Diagnosis forgets a job's ranks and links as its pods go. So fewer are believed only of a job that still works.
    pub(super) fn take_in(&mut self, snapshot @ Snapshot { details, .. }: &Snapshot, now: Timestamp) {
        self.history.note(snapshot, now);
        let is_working = snapshot.operations > std::mem::replace(&mut self.operations, snapshot.operations);
        let has_as_many = details.places.len() >= self.latest.places.len()
            && details.links.listed.len() >= self.latest.links.listed.len();
        if has_as_many || (is_working && !details.places.is_empty()) {
            self.latest = details.clone();
        }
    }

    fn compress(&self) -> Option<Arc<[u8]>> {
        let limits = std::iter::successors(Some(MAX_LIST_BYTES), |bytes| Some(bytes / 2));
        limits.take_while(|&bytes| bytes >= MIN_LIST_BYTES).find_map(|list_bytes| {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
            encoder.write_all(&serde_json::to_vec(&self.stored(list_bytes)).ok()?).ok()?;
            encoder.finish().ok().filter(|bytes| bytes.len() <= MAX_DETAILS_BYTES).map(Arc::from)
        })
    }

    fn stored(&self, list_bytes: usize) -> Stored {
        let Details { links, places, pipeline, nccl_version, settings, .. } = &*self.latest;
        let lines = |all: &[String]| {
            let mut lines = fitting(all, list_bytes);
            lines.extend(
                (lines.len() < all.len()).then(|| "and larger groups, for which there was no room".into()),
            );
            lines
        };
        Stored {
            history: self.history.clone(),
            links: fitting(&links.listed, list_bytes),
            places: fitting(places, list_bytes),
            whereabouts: self.whereabouts.iter().map(|(id, all)| (id.clone(), lines(all))).collect(),
            pipeline: fitting(pipeline.as_slice(), list_bytes).pop(),
            nccl_version: nccl_version.clone(),
            settings: fitting(settings, list_bytes),
        }
    }

    fn decompress(bytes: &[u8]) -> Result<Self> {
        let mut json = Vec::new();
        let length = GzDecoder::new(bytes).take(MAX_JSON_BYTES).read_to_end(&mut json)?;
        ensure!((length as u64) < MAX_JSON_BYTES, "they unpack to over {} MiB", MAX_JSON_BYTES >> 20);
        let Stored { history, links, places, whereabouts, pipeline, nccl_version, settings } =
            serde_json::from_slice(&json)?;
        let links = Links { listed: links, ..Links::default() };
        Ok(Self {
            history,
            latest: Details { links, places, pipeline, nccl_version, settings, ..Details::default() }.into(),
            whereabouts: whereabouts.into_iter().map(|(id, lines)| (id, lines.into())).collect(),
            operations: 0,
        })
    }
}

/// As many of the first as take so many bytes of JSON.
pub(super) fn fitting<T: Clone + Serialize>(items: &[T], max_bytes: usize) -> Vec<T> {
    let mut bytes = 0;
    let fits = |item: &&T| {
        bytes += serde_json::to_vec(item).map_or(0, |json| json.len());
        bytes <= max_bytes
    };
    items.iter().take_while(fits).cloned().collect()
}

#[cfg(test)]
mod tests {
    use ncclscope_fuzz::{damaged_json, fuzz};
    use ncclscope_report::{Job, Report};

    use super::*;
    use crate::fixtures::at;
    use crate::names::digest;

    /// Clusters hold details like them, so they never change.
    const VERSION_1: &str = include_str!("details-v1.json");

    fn gzipped(text: &str) -> Vec<u8> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::none());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    }

    /// Its GPUs' UUIDs do not compress.
    fn with_ranks(ranks: u32, operations: u64) -> Snapshot {
        let place = |rank: u32| Place {
            rank: Some(rank),
            node: format!("gpu-{}.cluster.example", rank / 8),
            pod: Some(format!("llama-worker-{}", rank / 8)),
            gpu: Some(format!("0000:{}d:00.0", rank % 8)),
            gpu_uuid: Some(format!(
                "GPU-{}{}",
                digest(&[&rank.to_string()]),
                digest(&["", &rank.to_string()])
            )),
            nics: vec![format!("mlx5_{}", rank % 8)],
        };
        let details = Details { places: (0..ranks).map(place).collect(), ..Details::default() };
        Snapshot { operations, details: details.into(), ..Snapshot::default() }
    }

    #[test]
    fn version_1_is_read_and_written_back_as_it_was() {
        let details = JobDetails::decompress(&gzipped(VERSION_1)).unwrap();
        assert_eq!(
            serde_json::to_value(details.stored(MAX_LIST_BYTES)).unwrap(),
            serde_json::from_str::<serde_json::Value>(VERSION_1).unwrap()
        );
    }

    #[test]
    fn ranks_that_go_as_a_job_is_ended_stay_listed_and_those_that_it_works_on_without_do_not() {
        let mut details = JobDetails::new(at(0));
        let listed = [(4, 10), (1, 10), (0, 10), (3, 20)].map(|(ranks, operations)| {
            details.take_in(&with_ranks(ranks, operations), at(1));
            details.latest.places.len()
        });
        assert_eq!(listed, [4, 4, 4, 3]);
    }

    #[test]
    fn a_huge_job_keeps_the_first_of_each_list_within_the_limit() {
        let mut details = JobDetails::new(at(0));
        details.take_in(&with_ranks(4096, 1), at(1));
        let kept = |details: &JobDetails| JobDetails::decompress(&details.compress().unwrap()).unwrap();
        assert_eq!(kept(&details).latest.places.len(), 4096);

        for hang in ["a", "b", "c", "d"] {
            let line =
                |n: u32| format!("rank {n}: waiting in communicator {}", digest(&[hang, &n.to_string()]));
            details.whereabouts.insert(hang.into(), (0..4096).map(line).collect());
        }
        let JobDetails { latest, whereabouts, .. } = kept(&details);
        assert!((256..4096).contains(&latest.places.len()), "{}", latest.places.len());
        assert_eq!(
            (&latest.places[0], &whereabouts["d"][0]),
            (&details.latest.places[0], &details.whereabouts["d"][0])
        );
        assert!(whereabouts["d"].last().unwrap().ends_with("no room"));
    }

    /// A tenant can edit its records.
    #[test]
    fn damaged_details_are_refused_or_can_be_carried_on_and_shown() {
        assert!(
            JobDetails::decompress(&gzipped(&" ".repeat(9 << 20))).unwrap_err().to_string().contains("8 MiB")
        );
        fuzz(500, damaged_json(serde_json::from_str(VERSION_1).unwrap()), |json| {
            let Ok(mut details) = JobDetails::decompress(&gzipped(&json.to_string())) else { return false };
            [1, 2]
                .into_iter()
                .for_each(|round| details.take_in(&with_ranks(1, round), at(60 + round as i64)));
            let report = details.history.complete(Report::default(), Job::default());
            assert!(report.timeline.unwrap().series.iter().all(|series| series.mean.len() <= 512));
            true
        });
    }
}
