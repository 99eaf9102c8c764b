//! Lists and watches NcclProfiles. It lists again after each watch, which is also how it knows that the server is there.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures_util::TryStreamExt;
use jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, WatchEvent, WatchParams};
use kube::{Api, Client, ResourceExt};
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
            Self { api, namespace, server: server.clone(), version: String::new() }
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
        let list = timeout(LIST_WITHIN, self.api.list(&ListParams::default())).await;
        let list = list.map_err(|_| WatchError::Other(anyhow!("no answer within {LIST_WITHIN:?}")))??;
        self.version = list.metadata.resource_version.unwrap_or_default();
        let profiles =
            list.items.into_iter().map(|object| (key(&object), Profile::read(&object.data))).collect();
        Ok(Overview { namespace: self.namespace.clone(), profiles, trouble: None })
    }

    async fn watch(&self, overview: &watch::Sender<Overview>) -> kube::Result<()> {
        // What was missed is best had from a list.
        if overview.borrow().trouble.is_some() {
            return Ok(());
        }
        let mut events = pin!(self.api.watch(&WatchParams::default(), &self.version).await?);
        while let Some(event) = events.try_next().await? {
            match event {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                    overview.send_modify(|it| {
                        drop(it.profiles.insert(key(&object), Profile::read(&object.data)))
                    });
                }
                WatchEvent::Deleted(object) => {
                    overview.send_modify(|it| drop(it.profiles.remove(&key(&object))))
                }
                WatchEvent::Bookmark(_) => {}
                WatchEvent::Error(_) => break,
            }
        }
        Ok(())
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
