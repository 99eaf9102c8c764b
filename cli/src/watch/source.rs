//! Lists and watches NcclProfiles and NcclFaults. It lists again after each watch, which is also how it knows that the
//! server is there.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::future::pending;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures_util::TryStreamExt;
use jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, WatchEvent, WatchParams};
use kube::{Api, Client, ResourceExt};
use ncclscope_operator::fault::Fault;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::Arguments;
use super::overview::{Overview, Profile};
use crate::kubeconfig::{configuration, namespace};

const LIST_WITHIN: Duration = Duration::from_secs(20);
/// A connection that died without a word is noticed after this long.
const WATCH_FOR: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_secs(2);

pub(super) struct ProfileSource {
    api: Api<DynamicObject>,
    namespace: Option<String>,
    server: String,
    version: String,
    faults: Api<Fault>,
    /// Of the list of those, if there was one.
    faults_version: Option<String>,
}

impl ProfileSource {
    pub(super) async fn open(arguments: &Arguments) -> Result<(Self, Overview)> {
        let config = configuration(&arguments.cluster).await?;
        let (server, own) = (config.cluster_url.to_string(), config.default_namespace.clone());
        let client = Client::try_from(config).context("cannot use the kubeconfig")?;
        let resource =
            ApiResource::from_gvk(&GroupVersionKind::gvk("ncclscope.dev", "v1alpha1", "NcclProfile"));
        let source = |namespace: Option<String>| {
            let api = match &namespace {
                Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource),
                None => Api::all_with(client.clone(), &resource),
            };
            let (server, faults) = (server.clone(), Api::all(client.clone()));
            Self { api, namespace, server, version: String::new(), faults, faults_version: None }
        };

        let mut first = source(arguments.namespace.as_deref().map(namespace).transpose()?);
        match first.list().await {
            Err(WatchError::Forbidden) if first.namespace.is_none() && !arguments.all_namespaces => {
                let mut second = source(Some(own));
                let overview = second.list().await.map_err(|failure| second.explain(failure))?;
                Ok((second, overview))
            }
            Err(failure) => Err(first.explain(failure)),
            Ok(overview) => Ok((first, overview)),
        }
    }

    /// It never ends.
    pub(super) async fn follow(mut self, overview: watch::Sender<Overview>) {
        loop {
            // Why a watch ended does not matter. Without the right to watch, this polls.
            let _ = timeout(WATCH_FOR, self.watch(&overview)).await;
            sleep(PAUSE).await;
            match self.list().await {
                Ok(listed) => drop(overview.send_replace(listed)),
                Err(failure) => overview.send_modify(|overview| {
                    overview.trouble.get_or_insert((Timestamp::now(), self.explain(failure).to_string()));
                }),
            }
        }
    }

    async fn list(&mut self) -> Result<Overview, WatchError> {
        let (version, profiles) = list(&self.api).await?;
        self.version = version;
        let profiles =
            profiles.into_iter().map(|object| (key(&object), Profile::read(&object.data))).collect();
        let faults;
        (self.faults_version, faults) = self.list_faults().await?.unzip();
        Ok(Overview { namespace: self.namespace.clone(), profiles, faults, trouble: None })
    }

    async fn list_faults(&self) -> Result<Option<(String, BTreeMap<String, Fault>)>, WatchError> {
        if self.namespace.is_some() {
            return Ok(None);
        }
        match list(&self.faults).await {
            Ok((version, all)) => {
                Ok(Some((version, all.into_iter().map(|it| (it.name_any(), it)).collect())))
            }
            Err(WatchError::Forbidden | WatchError::NotInstalled) => Ok(None),
            Err(failure) => Err(failure),
        }
    }

    async fn watch(&self, overview: &watch::Sender<Overview>) -> kube::Result<()> {
        // What was missed is best had from a list.
        if overview.borrow().trouble.is_some() {
            return Ok(());
        }
        let profiles = changes(&self.api, &self.version, |object, exists| {
            overview.send_modify(|Overview { profiles, .. }| match exists {
                true => drop(profiles.insert(key(&object), Profile::read(&object.data))),
                false => drop(profiles.remove(&key(&object))),
            });
        });
        let take_fault = |fault: Fault, exists| {
            overview.send_modify(|Overview { faults, .. }| match exists {
                true => drop(faults.get_or_insert_default().insert(fault.name_any(), fault)),
                false => drop(faults.get_or_insert_default().remove(&fault.name_any())),
            });
        };
        let faults = async {
            let Some(version) = &self.faults_version else { return pending().await };
            changes(&self.faults, version, take_fault).await
        };
        tokio::select! {
            ended = profiles => ended,
            ended = faults => ended,
        }
    }

    fn explain(&self, failure: WatchError) -> anyhow::Error {
        let server = &self.server;
        let scope =
            self.namespace.as_ref().map_or("all namespaces".into(), |it| format!("the namespace {it}"));
        match failure {
            WatchError::Unknown => anyhow!("{server} does not accept your credentials: log in again"),
            WatchError::Forbidden => anyhow!(
                "you may not list NcclProfiles in {scope}: choose a namespace with -n, or ask for the role `view` there"
            ),
            WatchError::NotInstalled => {
                anyhow!("{server} knows no NcclProfiles: install ncclscope, or check --context")
            }
            WatchError::Other(error) => {
                anyhow!("cannot read NcclProfiles from {server}: {}", error.root_cause())
            }
        }
    }
}

/// Also returns the list's version.
async fn list<K: Clone + Debug + DeserializeOwned>(api: &Api<K>) -> Result<(String, Vec<K>), WatchError> {
    let list = timeout(LIST_WITHIN, api.list(&ListParams::default())).await;
    let list = list.map_err(|_| WatchError::Other(anyhow!("no answer within {LIST_WITHIN:?}")))??;
    Ok((list.metadata.resource_version.unwrap_or_default(), list.items))
}

/// Passes on each object that changes after that version, with whether it still exists.
async fn changes<K: Clone + Debug + DeserializeOwned>(
    api: &Api<K>,
    version: &str,
    take: impl Fn(K, bool),
) -> kube::Result<()> {
    let mut events = pin!(api.watch(&WatchParams::default(), version).await?);
    while let Some(event) = events.try_next().await? {
        match event {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => take(object, true),
            WatchEvent::Deleted(object) => take(object, false),
            WatchEvent::Bookmark(_) => {}
            WatchEvent::Error(_) => break,
        }
    }
    Ok(())
}

enum WatchError {
    Unknown,
    Forbidden,
    NotInstalled,
    Other(anyhow::Error),
}

impl From<kube::Error> for WatchError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if status.code == 401 => Self::Unknown,
            kube::Error::Api(status) if status.code == 403 => Self::Forbidden,
            kube::Error::Api(status) if status.code == 404 => Self::NotInstalled,
            error => Self::Other(error.into()),
        }
    }
}

fn key(object: &DynamicObject) -> (String, String) {
    (object.namespace().unwrap_or_default(), object.name_any())
}
