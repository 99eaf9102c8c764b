//! One namespace's loop: look, decide, write.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::events::v1::Event;
use kube::api::PostParams;
use kube::runtime::watcher;
use kube::{Api, Resource};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::board::Posting;
use crate::collect::Collectors;
use crate::ledger::Ledger;
use crate::mirror::Mirror;
use crate::names::MANAGER;
use crate::operator::Context;
use crate::pod::Pod;
use crate::profile::{NcclProfile, Profile, Status};
use crate::provision::Provisioner;
use crate::status::{self, Seen, events, pacing};
use crate::survey::Survey;
use crate::task::{call, is_conflict, is_not_found};

/// A thousand pods that start together are looked at a few times, not a thousand.
const LEAST_PAUSE: Duration = Duration::from_millis(200);
/// What agents report, and the passing of time, are noticed this soon.
const MOST_PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct Reconciler {
    context: Arc<Context>,
    namespace: String,
    profiles: Mirror<Profile>,
    pods: Mirror<Pod>,
    collectors: Collectors,
    ledger: Ledger,
    provisioner: Provisioner,
    /// By the profile's UID.
    writes: BTreeMap<String, Write>,
}

/// The last attempt to write a status.
struct Write {
    at: Instant,
    status: Status,
}

impl Reconciler {
    pub(crate) fn new(context: Arc<Context>, namespace: &str) -> Self {
        let pods = Api::namespaced(context.client.clone(), namespace);
        Self {
            namespace: namespace.into(),
            profiles: context.profiles.clone(),
            pods: Mirror::start(pods, (), watcher::Config::default(), Pod::shrink),
            collectors: Collectors::new(namespace, context.clock, context.claims.clone()),
            ledger: Ledger::restore(&context.profiles.in_namespace(namespace)),
            provisioner: Provisioner::new(context.clone(), namespace),
            writes: BTreeMap::new(),
            context,
        }
    }

    pub(crate) async fn run(mut self) {
        self.pods.filled().await;
        loop {
            for (profile, status) in self.reconcile() {
                self.write(&profile, status).await;
            }
            sleep(LEAST_PAUSE).await;
            tokio::select! {
                () = self.pods.changed() => {}
                () = self.profiles.changed() => {}
                () = sleep(MOST_PAUSE - LEAST_PAUSE) => {}
            }
        }
    }

    /// Directs the background tasks, and returns the statuses that are due to be written.
    fn reconcile(&mut self) -> Vec<(Arc<Profile>, Status)> {
        let (profiles, pods) = (self.profiles.in_namespace(&self.namespace), self.pods.all());
        let now = self.context.clock.now();

        let survey = Survey::of(&profiles, &pods);
        let outlooks = self.collectors.follow(&survey, &self.context.nodes);
        self.ledger.update(&profiles, &survey, &outlooks, now);
        let failures = self.provisioner.provide(&profiles, &self.ledger);
        self.context.board.post(Posting {
            namespace: self.namespace.clone(),
            targets: self.provisioner.targets(&survey, &failures),
            jobs: outlooks.clone().into_iter().collect(),
        });

        let seen = Seen {
            namespace: &self.namespace,
            survey: &survey,
            ledger: &self.ledger,
            outlooks: &outlooks,
            failures: &failures,
            is_excluded: self.context.config.excluded_namespaces.contains(&self.namespace),
            webhook_problem: self.context.webhook_problem(),
            node_access: self.context.nodes.access(),
        };
        self.writes.retain(|uid, _| profiles.iter().any(|profile| profile.uid() == uid));
        let due = profiles.iter().filter_map(|profile| {
            let status = status::describe(profile, &seen, now);
            let last = self.writes.get(profile.uid()).map(|write| (&write.status, write.at.elapsed()));
            pacing::is_due(&profile.status, &status, last).then(|| (profile.clone(), status))
        });
        due.collect()
    }

    async fn write(&mut self, profile: &Profile, status: Status) {
        self.writes.insert(profile.uid().into(), Write { at: Instant::now(), status: status.clone() });
        let client = &self.context.client;
        let signed = PostParams { field_manager: Some(MANAGER.into()), ..PostParams::default() };
        let warn = |what, error| {
            tracing::warn!(
                namespace = self.namespace,
                profile = profile.name(),
                "cannot write {what}: {error:#}"
            );
        };

        // The metadata holds the version that we read, so no Event is announced from a stale status.
        let object = json!({
            "apiVersion": NcclProfile::api_version(&()),
            "kind": NcclProfile::kind(&()),
            "metadata": profile.metadata,
            "status": status,
        });
        let profiles: Api<Profile> = Api::namespaced(client.clone(), &self.namespace);
        match call(profiles.replace_subresource("status", profile.name(), &signed, &object)).await {
            Ok(_) => {}
            Err(error) if is_conflict(&error) || is_not_found(&error) => {
                // Nothing was wrong with it, so it is still news.
                self.writes.entry(profile.uid().into()).and_modify(|write| write.status = Status::default());
                return;
            }
            Err(error) => return warn("the status", error),
        }

        let api: Api<Event> = Api::namespaced(client.clone(), &self.namespace);
        for event in events::announce(profile, &status, self.context.clock.now()) {
            tracing::info!(namespace = self.namespace, "{}", event.note.as_deref().unwrap_or_default());
            if let Err(error) = call(api.create(&signed, &event)).await {
                return warn("an Event", error);
            }
        }
    }
}
