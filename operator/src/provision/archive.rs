//! Each job's record, in a ConfigMap. A status is capped and every write of it wakes every watcher, so it cannot hold
//! all that the next leader needs, or all the evidence of jobs that are gone.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::Context;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ApiResource;
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::controller::{DesiredObject, profile_that_owns};
use super::object_name;
use crate::cache::{Cache, SHORT_PAGE};
use crate::job_records::{KeptDetails, MAX_DETAILS_BYTES, Record};
use crate::names::{JOB_KIND_ANNOTATION, JOB_NAME_ANNOTATION, RECORD_LABEL, digest};
use crate::profile::Run;

const KEY: &str = "record.json";
const DETAILS_KEY: &str = "details.json.gz";
/// What the API server allows in one.
const MAX_CONFIG_MAP_BYTES: usize = 1 << 20;
/// Of records, and again of details, for a namespace, whose tenant can make as many ConfigMaps as it likes.
const MAX_BYTES_READ: usize = 32 << 20;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct RecordConfigMap {
    run: Run,
    text: Arc<str>,
    details: Option<Arc<[u8]>>,
}

impl RecordConfigMap {
    pub(super) fn new(run: &Run, record: &Record) -> Self {
        let (text, details) =
            (record.to_text(run), record.details.as_ref().and_then(KeptDetails::compressed));
        let details = details.filter(|details| text.len() + details.len() <= MAX_CONFIG_MAP_BYTES);
        Self { run: run.clone(), text: text.into(), details }
    }

    pub(super) fn bytes(&self) -> usize {
        self.text.len() + self.details.as_ref().map_or(0, |details| details.len())
    }
}

pub(crate) fn record_selector() -> String {
    format!("{}={}", RECORD_LABEL.0, RECORD_LABEL.1)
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
        record_selector()
    }

    fn name(&self, _: &str) -> String {
        record_name(&self.run)
    }

    fn contents(&self, _: &str) -> Value {
        let annotations = json!({JOB_KIND_ANNOTATION: self.run.kind, JOB_NAME_ANNOTATION: self.run.name});
        let metadata = json!({"labels": {RECORD_LABEL.0: RECORD_LABEL.1}, "annotations": annotations});
        let mut contents = json!({"metadata": metadata, "data": {KEY: *self.text}});
        if let Some(details) = &self.details {
            contents["binaryData"] = json!({DETAILS_KEY: ByteString(details.to_vec())});
        }
        contents
    }
}

/// The records that a namespace holds.
pub(crate) async fn read_records(client: &Client, namespace: &str) -> Vec<(Run, Record)> {
    let [of_records, of_details] = [0, 0].map(AtomicUsize::new);
    let is_wanted = move |map: &mut ConfigMap| {
        let text = map.data.take().and_then(|mut data| data.remove(KEY)).unwrap_or_default();
        let fits = of_records.fetch_add(text.len(), Relaxed) < MAX_BYTES_READ;
        let details = map.binary_data.take().and_then(|mut data| data.remove_entry(DETAILS_KEY));
        let details = details.filter(|(_, it)| of_details.fetch_add(it.0.len(), Relaxed) < MAX_BYTES_READ);
        (map.data, map.binary_data, map.metadata.annotations) =
            (Some([(KEY.into(), text)].into()), details.map(|it| [it].into()), None);
        fits
    };
    let which = watcher::Config::default().labels(&record_selector()).page_size(SHORT_PAGE);
    let mut maps = Cache::filtering(vec![Api::namespaced(client.clone(), namespace)], which, is_wanted);
    maps.filled().await;
    let warn =
        |name: String, error| tracing::warn!(namespace, name, "passing over a job's record: {error:#}");
    maps.all()
        .iter()
        .filter_map(|map| record_in(map).map_err(|error| warn(map.name_any(), error)).ok())
        .collect()
}

pub(crate) fn record_in(map: &ConfigMap) -> anyhow::Result<(Run, Record)> {
    let owner = profile_that_owns(map).context("no profile owns it")?;
    let text =
        map.data.as_ref().and_then(|data| data.get(KEY)).with_context(|| format!("it has no {KEY}"))?;
    let (run, mut record) = Record::from_text(text, &owner.uid)?;
    let details = map.binary_data.as_ref().and_then(|data| Some(&data.get(DETAILS_KEY)?.0[..]));
    record.details =
        details.filter(|it| it.len() <= MAX_DETAILS_BYTES).map(|it| KeptDetails::Compressed(it.into()));
    Ok((run, record))
}
