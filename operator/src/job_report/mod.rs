//! A job's report, from what the operator has stored in the job's namespace. It runs in the user's `report` command,
//! and needs only the right to read ConfigMaps there.

mod assemble;
mod choose;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};

pub use self::assemble::JobReports;
pub use self::choose::Wanted;
use crate::names::JOB_NAME_ANNOTATION;
use crate::profile::Profile;
use crate::provision::{record_in, record_selector};
use crate::task::{call, is_forbidden, is_not_found};

/// Of one job's name: the newest. Each can have a megabyte.
const MAX_RECORDS: usize = 256;
const MAX_REQUESTS: usize = 8;

/// Reads the job's records, and the statuses, which can be fresher.
pub async fn read(client: &Client, wanted: &Wanted, now: Timestamp) -> Result<JobReports> {
    let namespace = &wanted.namespace;
    let explain = |error: anyhow::Error| {
        match is_forbidden(&error) {
        true => error.context(format!(
            "you may not read ConfigMaps in the namespace {namespace}: choose another with -n, or ask for the role `view` there"
        )),
        false => error.context("cannot read the cluster"),
    }
    };
    let (maps, mut names) = config_maps(client, wanted).await.map_err(explain)?;
    let profiles = profiles(client, namespace).await.context("cannot read the NcclProfiles")?;
    names.extend(profiles.iter().flat_map(|profile| &profile.status.jobs).map(|job| job.run.name.clone()));

    let unreadable =
        |map: &ConfigMap, error| format!("The record {} cannot be read: {error:#}.", map.name_any());
    let (stored, damage): (Vec<_>, Vec<_>) =
        maps.iter().map(|map| record_in(map).map_err(|error| unreadable(map, error))).partition_result();
    assemble::reports(wanted, assemble::Found { profiles, stored, damage, names }, now)
}

/// The records of this name, and the names of all the jobs that have one.
async fn config_maps(client: &Client, wanted: &Wanted) -> Result<(Vec<ConfigMap>, Vec<String>)> {
    let api = Api::<ConfigMap>::namespaced(client.clone(), &wanted.namespace);
    let listed = call(api.list_metadata(&ListParams::default().labels(&record_selector()))).await?.items;
    let named = listed.iter().filter_map(|map| Some((map.annotations().get(JOB_NAME_ANNOTATION)?, map)));
    let own = named.clone().filter(|(name, _)| **name == wanted.name).map(|(_, map)| map);
    let newest = own
        .sorted_by_key(|map| Reverse(map.creation_timestamp()))
        .take(MAX_RECORDS)
        .map(ResourceExt::name_any);
    let maps = stream::iter(newest).map(async |name| call(api.get_opt(&name)).await).buffered(MAX_REQUESTS);
    let maps: Vec<_> = maps.try_collect().await?;
    Ok((maps.into_iter().flatten().collect(), named.map(|(name, _)| name.clone()).collect()))
}

/// An installer may keep these from tenants, and the records alone will do.
async fn profiles(client: &Client, namespace: &str) -> Result<Vec<Arc<Profile>>> {
    match call(Api::<Profile>::namespaced(client.clone(), namespace).list(&ListParams::default())).await {
        Err(error) if is_forbidden(&error) || is_not_found(&error) => Ok(Vec::new()),
        listed => Ok(listed?.items.into_iter().map(Arc::new).collect()),
    }
}
