//! Keeps a good certificate in the chart's Secret, and its authority in the webhook's configuration. A
//! webhook that fails open fails silently, so both are watched and put back.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Patch, PatchParams};
use kube::runtime::watcher;
use kube::{Api, Client};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_rustls::rustls::ServerConfig;

use super::certificate::{self, Identity};
use crate::config::Config;
use crate::mirror::Mirror;
use crate::names::MANAGER;
use crate::task::{Task, call, is_conflict};

const CHECK_EVERY: Duration = Duration::from_secs(30);
/// Keeps a quarrel with another writer slow.
const PAUSE: Duration = Duration::from_millis(200);

pub(crate) struct Registration {
    state: watch::Receiver<State>,
    _task: Task,
}

#[derive(Default)]
struct State {
    server: Option<Arc<ServerConfig>>,
    outcome: Option<Result<(), String>>,
}

impl Registration {
    pub(crate) fn start(client: &Client, config: &Config) -> Self {
        let (announce, state) = watch::channel(State::default());
        let registrar = Registrar {
            secrets: Api::namespaced(client.clone(), &config.namespace),
            configurations: Api::all(client.clone()),
            name: config.name.clone(),
            host: format!("{}.{}.svc", config.name, config.namespace),
            announce,
        };
        Self { state, _task: Task::spawn(registrar.run()) }
    }

    /// Waits for the first attempt, whatever comes of it.
    pub(crate) async fn settled(&self) {
        let _ = self.state.clone().wait_for(|state| state.outcome.is_some()).await;
    }

    /// Why the API server cannot call us, as far as we can tell.
    pub(crate) fn problem(&self) -> Option<String> {
        self.state.borrow().outcome.clone().unwrap_or(Err("the webhook has no certificate yet".into())).err()
    }

    pub(super) fn server(&self) -> Option<Arc<ServerConfig>> {
        self.state.borrow().server.clone()
    }
}

struct Registrar {
    secrets: Api<Secret>,
    configurations: Api<MutatingWebhookConfiguration>,
    name: String,
    host: String,
    announce: watch::Sender<State>,
}

impl Registrar {
    async fn run(self) {
        let ours = watcher::Config::default().fields(&format!("metadata.name={}", self.name));
        let mut secret = Mirror::start(self.secrets.clone(), (), ours.clone(), |_| {});
        let mut configuration = Mirror::start(self.configurations.clone(), (), ours, |_| {});
        tokio::join!(secret.filled(), configuration.filled());
        loop {
            match self.register(secret.all().pop(), configuration.all().pop()).await {
                Err(error) if is_conflict(&error) => {}
                outcome => {
                    let outcome = outcome.map_err(|error| format!("{error:#}"));
                    if let Err(problem) = &outcome {
                        tracing::warn!("no pod is being injected: {problem}");
                    }
                    self.announce.send_modify(|state| state.outcome = Some(outcome));
                }
            }
            sleep(PAUSE).await;
            tokio::select! {
                () = secret.changed() => {}
                () = configuration.changed() => {}
                () = sleep(CHECK_EVERY) => {}
            }
        }
    }

    async fn register(
        &self,
        secret: Option<Arc<Secret>>,
        configuration: Option<Arc<MutatingWebhookConfiguration>>,
    ) -> anyhow::Result<()> {
        let missing = |kind| format!("the {kind} {} is missing: run helm upgrade to put it back", self.name);
        let identity = self.identity(&*secret.with_context(|| missing("Secret"))?).await?;
        self.announce.send_modify(|state| state.server = Some(identity.server));

        let configuration = configuration.with_context(|| missing("MutatingWebhookConfiguration"))?;
        let stale: Vec<_> = (configuration.webhooks.iter().flatten())
            .filter(|webhook| webhook.client_config.ca_bundle.as_ref() != Some(&identity.authority))
            .map(|webhook| json!({"name": webhook.name, "clientConfig": {"caBundle": identity.authority}}))
            .collect();
        if !stale.is_empty() {
            let version = &configuration.metadata.resource_version;
            let patch =
                Patch::Strategic(json!({"metadata": {"resourceVersion": version}, "webhooks": stale}));
            call(self.configurations.patch(&self.name, &signed(), &patch))
                .await
                .context("cannot set the webhook's caBundle")?;
        }
        Ok(())
    }

    async fn identity(&self, secret: &Secret) -> anyhow::Result<Identity> {
        let now = Timestamp::now();
        match Identity::load(&secret.data.clone().unwrap_or_default(), &self.host, now) {
            Ok(identity) => return Ok(identity),
            Err(reason) => tracing::info!(secret = self.name, %reason, "issuing a certificate"),
        }
        let data = certificate::issue(&self.host, now)?;
        // With the version, of two operators that start together only one can win.
        let version = &secret.metadata.resource_version;
        let patch = Patch::Merge(json!({"metadata": {"resourceVersion": version}, "data": data}));
        call(self.secrets.patch(&self.name, &signed(), &patch))
            .await
            .context("cannot store a certificate")?;
        Identity::load(&data, &self.host, now)
    }
}

fn signed() -> PatchParams {
    PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() }
}
