//! Keeps the agents' key, the metrics' token and a good certificate in the chart's Secret, and the certificate's
//! authority and the secret path in the webhook's configuration. A webhook that fails open fails silently, so both
//! objects are watched and put back.
//!
//! Every replica does this. Each write names the version that it read, so of two that write together one wins.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhook, MutatingWebhookConfiguration};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, Resource};
use ring::rand::{SystemRandom, generate};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_rustls::rustls::ServerConfig;

use super::certificate::{self, Identity, SecretData};
use super::path::SecretPath;
use super::rotation;
use crate::cache::Cache;
use crate::config::Config;
use crate::keys::{self, Keyring, Keys};
use crate::names::MANAGER;
use crate::task::{Task, call, is_conflict, spawn};

/// Keeps a quarrel with another writer slow.
const PAUSE: Duration = Duration::from_millis(200);
/// In the Secret: the bearer token of the operator's metrics and service discovery.
const TOKEN: &str = "token";

type Configuration = MutatingWebhookConfiguration;

pub(crate) struct WebhookRegistration {
    state: watch::Receiver<RegistrationState>,
    keys: Keyring,
    _task: Task,
}

#[derive(Default)]
struct RegistrationState {
    server: Option<Arc<ServerConfig>>,
    path: SecretPath,
    metrics_token: Option<String>,
    secret: Option<OwnerReference>,
    outcome: Option<Result<(), String>>,
}

impl WebhookRegistration {
    pub(crate) fn start(client: &Client, config: &Config) -> Self {
        let ((announce, state), (share_keys, keys)) =
            (watch::channel(RegistrationState::default()), watch::channel(None));
        let registrar = Registrar {
            secrets: Api::namespaced(client.clone(), &config.namespace),
            configurations: Api::all(client.clone()),
            name: config.name.clone(),
            host: format!("{}.{}.svc", config.name, config.namespace),
            issued_into: config.certificate_secret.clone(),
            announce,
            keys: share_keys,
            served: Vec::new(),
            trusted: None,
        };
        Self { state, keys, _task: spawn(registrar.run()) }
    }

    /// Waits for the first attempt, whatever comes of it.
    pub(crate) async fn settled(&self) {
        let _ = self.state.clone().wait_for(|state| state.outcome.is_some()).await;
    }

    /// Why the API server cannot call us, as far as we can tell.
    pub(crate) fn problem(&self) -> Option<String> {
        self.state.borrow().outcome.clone().unwrap_or(Err("the webhook has no certificate yet".into())).err()
    }

    pub(crate) fn keyring(&self) -> Keyring {
        self.keys.clone()
    }

    /// They are there before the webhook has a certificate.
    pub(crate) fn keys(&self) -> Option<Arc<Keys>> {
        self.keys.borrow().clone()
    }

    pub(crate) fn metrics_token(&self) -> Option<String> {
        self.state.borrow().metrics_token.clone()
    }

    pub(super) fn accepts_path(&self, path: &str) -> bool {
        self.state.borrow().path.accepts(path, Instant::now())
    }

    /// The chart's Secret, as the owner of what should go with the release.
    pub(crate) fn secret(&self) -> Option<OwnerReference> {
        self.state.borrow().secret.clone()
    }

    pub(super) fn server(&self) -> Option<Arc<ServerConfig>> {
        self.state.borrow().server.clone()
    }
}

struct Registrar {
    secrets: Api<Secret>,
    configurations: Api<Configuration>,
    name: String,
    host: String,
    /// The Secret that another keeps the certificate in, if it is not for us to make.
    issued_into: Option<String>,
    announce: watch::Sender<RegistrationState>,
    keys: watch::Sender<Option<Arc<Keys>>>,
    /// The authority of the certificate that we serve.
    served: Vec<u8>,
    /// The authority in the Secret, and since when we have seen it in the `caBundle`.
    trusted: Option<(Vec<u8>, Instant)>,
}

impl Registrar {
    async fn run(mut self) {
        let mut secret = Cache::of_one(&self.secrets, &self.name);
        let mut issued =
            self.issued_into.as_ref().map_or(secret.clone(), |name| Cache::of_one(&self.secrets, name));
        let mut configuration = Cache::of_one(&self.configurations, &self.name);
        tokio::join!(secret.filled(), issued.filled(), configuration.filled());
        loop {
            match self.register(secret.all().pop(), issued.all().pop(), configuration.all().pop()).await {
                Err(error) if is_conflict(&error) => {}
                outcome => self.announce.send_modify(|state| {
                    let outcome = outcome.map_err(|error| format!("{error:#}"));
                    if let (Err(problem), true) = (&outcome, state.outcome.as_ref() != Some(&outcome)) {
                        tracing::warn!("no pod is being injected: {problem}");
                    }
                    state.outcome = Some(outcome);
                }),
            }
            sleep(PAUSE).await;
            tokio::select! {
                () = secret.changed() => {}
                () = issued.changed() => {}
                () = configuration.changed() => {}
                () = sleep(rotation::SERVE_AFTER) => {}
            }
        }
    }

    async fn register(
        &mut self,
        secret: Option<Arc<Secret>>,
        issued: Option<Arc<Secret>>,
        configuration: Option<Arc<Configuration>>,
    ) -> Result<()> {
        let missing = |kind| format!("the {kind} {} is missing: run helm upgrade to put it back", self.name);
        let data = self.mend(&*secret.with_context(|| missing("Secret"))?).await?;
        let configuration = configuration.with_context(|| missing("MutatingWebhookConfiguration"))?;
        let configuration = self.set_path(configuration).await?;
        let Some(name) = &self.issued_into else {
            let identity = Identity::load(&data, &self.host, Timestamp::now())?;
            return self.rotate_to(identity, &configuration).await;
        };
        let server = certificate::server(&issued.and_then(|secret| secret.data.clone()).unwrap_or_default())
            .with_context(|| format!("the Secret {name} has no certificate yet: see its Certificate"))?;
        self.announce.send_modify(|state| state.server = Some(server));
        let is_trusted =
            configuration.webhooks.iter().flatten().all(|webhook| !bundle_of(webhook).is_empty());
        ensure!(is_trusted, "the webhook has no caBundle yet: see the log of cert-manager's cainjector");
        Ok(())
    }

    /// Gives the Secret what it lacks, and returns its data.
    async fn mend(&self, secret: &Secret) -> Result<SecretData> {
        let (mut data, now) = (secret.data.clone().unwrap_or_default(), Timestamp::now());
        let mut lacking = SecretData::new();
        if Keys::load(&data).is_none() {
            // Running pods trust the key that we know.
            let known = self.keys.borrow().as_ref().map(|keys| keys.pem().clone());
            lacking.insert(keys::CURRENT.into(), known.unwrap_or(Keys::generate()?.pem().clone()));
        }
        if token_in(&data).is_none() {
            // Prometheus has the token that we know.
            let known = self.announce.borrow().metrics_token.clone();
            lacking.insert(TOKEN.into(), ByteString(known.map_or_else(random_token, Ok)?.into()));
        }
        if let (None, Err(reason)) = (&self.issued_into, Identity::load(&data, &self.host, now)) {
            tracing::info!(secret = self.name, %reason, "issuing a certificate");
            lacking.extend(certificate::issue(&self.host, now)?);
        }
        if !lacking.is_empty() {
            let version = &secret.metadata.resource_version;
            let patch = Patch::Merge(json!({"metadata": {"resourceVersion": version}, "data": lacking}));
            call(self.secrets.patch(&self.name, &PatchParams::apply(MANAGER), &patch))
                .await
                .context("cannot store a key")?;
            data.extend(lacking);
        }
        let keys = Arc::new(Keys::load(&data).context("the agents' key is unreadable")?);
        self.keys.send_replace(Some(keys.clone()));
        self.announce.send_modify(|state| {
            state.path.follow(&keys, Instant::now());
            (state.metrics_token, state.secret) = (token_in(&data), secret.owner_ref(&()));
        });
        Ok(data)
    }

    /// Returns the configuration as it then is.
    async fn set_path(&self, configuration: Arc<Configuration>) -> Result<Arc<Configuration>> {
        let path = self.announce.borrow().path.current().to_owned();
        let stale: Vec<_> = (configuration.webhooks.iter().flatten())
            .filter(|it| it.client_config.service.as_ref().is_some_and(|to| to.path.as_ref() != Some(&path)))
            .map(|webhook| json!({"name": webhook.name, "clientConfig": {"service": {"path": path}}}))
            .collect();
        if stale.is_empty() {
            return Ok(configuration);
        }
        self.patch(&configuration, stale).await.map(Arc::new).context("cannot set the webhook's path")
    }

    async fn patch(&self, configuration: &Configuration, webhooks: Vec<Value>) -> Result<Configuration> {
        let version = &configuration.metadata.resource_version;
        let patch = Patch::Strategic(json!({"metadata": {"resourceVersion": version}, "webhooks": webhooks}));
        call(self.configurations.patch(&self.name, &PatchParams::apply(MANAGER), &patch)).await
    }

    async fn rotate_to(&mut self, identity: Identity, configuration: &Configuration) -> Result<()> {
        let Identity { server, authority: ByteString(stored) } = identity;
        let webhooks = configuration.webhooks.as_deref().unwrap_or_default();
        let present = webhooks.first().map(bundle_of).unwrap_or_default();
        let trusted = self.trusted.take().filter(|(it, _)| *it == stored && rotation::trusts(present, it));
        let since = trusted.map_or_else(Instant::now, |(_, since)| since);
        let bundle = ByteString(rotation::bundle(present, &stored, &self.served, since.elapsed()));

        let stale: Vec<_> = (webhooks.iter().filter(|webhook| bundle_of(webhook) != bundle.0))
            .map(|webhook| json!({"name": webhook.name, "clientConfig": {"caBundle": bundle}}))
            .collect();
        if !stale.is_empty() {
            self.patch(configuration, stale).await.context("cannot set the webhook's caBundle")?;
        }
        if self.served == stored || rotation::changes_over(&bundle.0, &self.served, since.elapsed()) {
            if self.served != stored {
                tracing::info!("serving the stored certificate");
            }
            self.served.clone_from(&stored);
            self.announce.send_modify(|state| state.server = Some(server));
        }
        self.trusted = Some((stored, since));
        Ok(())
    }
}

fn token_in(data: &SecretData) -> Option<String> {
    let token = str::from_utf8(&data.get(TOKEN)?.0).ok()?.trim();
    (!token.is_empty()).then(|| token.into())
}

fn random_token() -> Result<String> {
    let random = generate(&SystemRandom::new()).ok().context("the system gives no random bytes")?;
    Ok(format!("{:032x}", u128::from_le_bytes(random.expose())))
}

fn bundle_of(webhook: &MutatingWebhook) -> &[u8] {
    webhook.client_config.ca_bundle.as_ref().map_or(&[], |bundle| &bundle.0)
}
