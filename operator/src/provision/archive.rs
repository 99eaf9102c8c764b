//! Each job's record, in a ConfigMap. A status is capped and every write of it wakes every watcher, so it cannot hold
//! all that the next leader needs, or all the evidence of jobs that are gone.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ApiResource;
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::controller::{DesiredObject, profile_that_owns};
use super::object_name;
use crate::cache::{Cache, SHORT_PAGE};
use crate::job_records::Record;
use crate::names::{JOB_KIND_ANNOTATION, JOB_NAME_ANNOTATION, RECORD_LABEL, digest};
use crate::profile::{FIGURES_EVERY, Run};

const KEY: &str = "record.json";
/// Figures settle as a job goes on, so the wait between writes of them doubles up to this.
const MAX_WAIT: Duration = Duration::from_secs(600);
/// For a namespace, whose tenant can make as many ConfigMaps as it likes.
const MAX_BYTES_READ: usize = 32 << 20;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct RecordConfigMap {
    run: Run,
    text: Arc<str>,
}

pub(crate) fn run_id(run: &Run) -> String {
    digest(&[&run.kind, &run.name, run.uid.as_deref().unwrap_or_default(), &run.attempt.to_string()])
}

pub(crate) fn record_name(run: &Run) -> String {
    object_name(&run.name, &run_id(run)) + "-record"
}

impl DesiredObject for RecordConfigMap {
    fn resource() -> ApiResource {
        ApiResource::erase::<ConfigMap>(&())
    }

    fn selector() -> String {
        format!("{}={}", RECORD_LABEL.0, RECORD_LABEL.1)
    }

    fn name(&self, _: &str) -> String {
        record_name(&self.run)
    }

    fn contents(&self, _: &str) -> Value {
        let annotations = json!({JOB_KIND_ANNOTATION: self.run.kind, JOB_NAME_ANNOTATION: self.run.name});
        json!({"metadata": {"labels": {RECORD_LABEL.0: RECORD_LABEL.1}, "annotations": annotations}, "data": {KEY: *self.text}})
    }
}

/// The records that a namespace holds.
pub(crate) async fn read_records(client: &Client, namespace: &str) -> Vec<(Run, Record)> {
    let bytes = AtomicUsize::new(0);
    let is_wanted = move |map: &mut ConfigMap| {
        let text = map.data.take().and_then(|mut data| data.remove(KEY)).unwrap_or_default();
        let fits = bytes.fetch_add(text.len(), Relaxed) < MAX_BYTES_READ;
        (map.data, map.binary_data, map.metadata.annotations) =
            (Some([(KEY.into(), text)].into()), None, None);
        fits
    };
    let which = watcher::Config::default().labels(&RecordConfigMap::selector()).page_size(SHORT_PAGE);
    let mut maps = Cache::filtering(vec![Api::namespaced(client.clone(), namespace)], which, is_wanted);
    maps.filled().await;
    let read = |map: &ConfigMap| {
        let owner = profile_that_owns(map).context("no profile owns it")?;
        Record::from_text(map.data.as_ref().map_or("", |data| &data[KEY]), &owner.uid)
    };
    let warn =
        |name: String, error| tracing::warn!(namespace, name, "passing over a job's record: {error:#}");
    maps.all().iter().filter_map(|map| read(map).map_err(|error| warn(map.name_any(), error)).ok()).collect()
}

/// What each record's ConfigMap should hold. News goes in at once, and figures ever more seldom.
#[derive(Default)]
pub(super) struct Archive {
    editions: BTreeMap<Run, RecordVersion>,
    hasher: std::hash::RandomState,
}

struct RecordVersion {
    map: RecordConfigMap,
    news: u64,
    made_at: Timestamp,
    wait: Duration,
}

impl Archive {
    /// `None` while there is nothing to keep that a job's pods do not tell.
    pub(super) fn map_of(&mut self, run: &Run, record: &Record, now: Timestamp) -> Option<RecordConfigMap> {
        if !record.is_worth_storing() {
            return None;
        }
        let findings =
            record.findings.iter().map(|finding| self.hasher.hash_one((&finding.id, finding.until)));
        let in_any_order = findings.fold(0, u64::wrapping_add);
        let news = (in_any_order, record.finished_at, record.whereabouts.len(), record.baselines.is_some());
        let hosts = record.external_profiler.as_ref().map(|it| it.hosts.len());
        let news = self.hasher.hash_one((news, hosts));
        let wait = match self.editions.get(run) {
            Some(last) if last.news != news => last.wait,
            Some(last) if now < last.made_at + last.wait => return Some(last.map.clone()),
            Some(last) => MAX_WAIT.min(2 * last.wait),
            None => FIGURES_EVERY,
        };
        let map = RecordConfigMap { run: run.clone(), text: record.to_text(run).into() };
        self.editions.insert(run.clone(), RecordVersion { map: map.clone(), news, made_at: now, wait });
        Some(map)
    }

    pub(super) fn retain(&mut self, is_kept: impl Fn(&Run) -> bool) {
        self.editions.retain(|run, _| is_kept(run));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, slow_link};

    #[test]
    fn news_is_stored_at_once_and_figures_ever_more_seldom() {
        let (run, mut record) =
            Record::from_text(include_str!("../job_records/record-v1.json"), "uid").unwrap();
        let (mut archive, mut last) = (Archive::default(), None);
        let written = (0..3000).filter(|&second| {
            record.findings = vec![slow_link(3, 0, 500 + second as u64)];
            record.findings[0].until = (second >= 2000).then_some(at(2000));
            let record_config_map = archive.map_of(&run, &record, at(second));
            std::mem::replace(&mut last, record_config_map.clone()) != record_config_map
        });
        assert_eq!(written.collect::<Vec<_>>(), [0, 30, 90, 210, 450, 930, 1530, 2000, 2600]);
    }
}
