//! One namespace's loop: look, decide, write.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::events::v1::Event;
use kube::api::PostParams;
use kube::runtime::watcher;
use kube::{Api, Resource};
use serde_json::json;
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep, timeout};

use crate::board::Posting;
use crate::collect::{Collectors, Means};
use crate::job::Attempts;
use crate::ledger::Ledger;
use crate::metrics::{Census, OWN};
use crate::mirror::Mirror;
use crate::names::MANAGER;
use crate::operator::Context;
use crate::pod::Pod;
use crate::profile::{NcclProfile, Policy, Profile, Status};
use crate::provision::{Provisioner, read_records};
use crate::reach::Reach;
use crate::readback::Readback;
use crate::status::{self, Seen, events, pacing};
use crate::survey::Survey;
use crate::task::{call, is_conflict, is_not_found};
use crate::webhook::Canary;

/// A thousand pods that start together are looked at a few times, not a thousand.
const LEAST_PAUSE: Duration = Duration::from_millis(200);
/// What agents report, an edit of a profile, and the passing of time are noticed this soon.
const MOST_PAUSE: Duration = Duration::from_secs(1);
/// A new leader waits up to this long for agents' first answers, before it says that their jobs are not reporting.
const FIRST_ANSWERS: Duration = Duration::from_secs(3);
/// Of a profile against a pod or another profile. So many take a few milliseconds.
const FEW_MATCHES: usize = 2000;

pub(crate) struct Reconciler {
    context: Arc<Context>,
    namespace: String,
    /// Until the first status is due.
    began: Option<Instant>,
    attempts: Attempts,
    canary: Canary,
    collectors: Collectors,
    ledger: Ledger,
    provisioner: Provisioner,
    readback: Readback,
    /// By the profile's UID.
    writes: BTreeMap<String, Write>,
}

/// The last attempt to write a status.
struct Write {
    at: Instant,
    status: Status,
}

/// The pods that concern some profile. Others take no memory, and so are listed again when a profile changes.
struct Pods {
    /// Each profile's UID and generation.
    sifted_by: Vec<(String, Option<i64>)>,
    mirror: Mirror<Pod>,
}

impl Pods {
    async fn watch(api: Api<Pod>, profiles: &[Arc<Profile>]) -> Self {
        let kept = profiles.to_vec();
        let mut mirror = Mirror::sifting(vec![api], watcher::Config::default(), move |pod| {
            pod.shrink();
            // A copy has none of the spare room that its lists were read into.
            *pod = pod.clone();
            Policy::for_pod(&kept, pod).is_some()
        });
        mirror.filled().await;
        Self { sifted_by: generations(profiles), mirror }
    }
}

fn generations(profiles: &[Arc<Profile>]) -> Vec<(String, Option<i64>)> {
    profiles.iter().map(|profile| (profile.uid().into(), profile.metadata.generation)).collect()
}

impl Reconciler {
    pub(crate) fn new(context: Arc<Context>, namespace: &str) -> Self {
        let means = Means::new(context.clock, context.claims.clone(), context.registration.keyring());
        Self {
            namespace: namespace.into(),
            began: None,
            attempts: Attempts::default(),
            canary: Canary::start(&context, namespace),
            collectors: Collectors::new(namespace, means, Reach::of(&context.config)),
            ledger: Ledger::default(),
            provisioner: Provisioner::new(context.clone(), namespace),
            readback: Readback::start(&context.config.readback, &context.config.cluster_name, namespace),
            writes: BTreeMap::new(),
            context,
        }
    }

    pub(crate) async fn run(mut self) {
        let stored = read_records(&self.context.client, &self.namespace).await;
        self.ledger = Ledger::restore(&self.context.profiles.in_namespace(&self.namespace), stored);
        let api = Api::namespaced(self.context.client.clone(), &self.namespace);
        let mut pods = Pods::watch(api.clone(), &self.context.profiles.in_namespace(&self.namespace)).await;
        self.canary.settled().await;
        self.began = Some(Instant::now());
        loop {
            let profiles = self.context.profiles.in_namespace(&self.namespace);
            if pods.sifted_by != generations(&profiles) {
                pods = Pods::watch(api.clone(), &profiles).await;
            }
            let all = pods.mirror.all();
            // A tenant decides how long this takes, and the webhook shares our threads.
            let is_long = profiles.len() * (profiles.len() + all.len()) > FEW_MATCHES;
            let mut reconcile = || self.reconcile(&profiles, &all);
            for (profile, status) in if is_long { block_in_place(reconcile) } else { reconcile() } {
                self.write(&profile, status, &all).await;
            }
            sleep(LEAST_PAUSE).await;
            let _ = timeout(MOST_PAUSE - LEAST_PAUSE, pods.mirror.changed()).await;
        }
    }

    /// Directs the background tasks, and returns the statuses that are due to be written.
    fn reconcile(&mut self, profiles: &[Arc<Profile>], pods: &[Arc<Pod>]) -> Vec<(Arc<Profile>, Status)> {
        let now = self.context.clock.now();

        let recorded = profiles.iter().flat_map(|profile| self.ledger.jobs_of(profile));
        self.attempts.update(pods, recorded.map(|(run, record)| (run, record.finished_at)));
        let survey = Survey::new(profiles, pods, &self.attempts);
        self.canary.heed(profiles, &survey);
        let mut outlooks = self.collectors.follow(&survey, &self.context.nodes, &self.ledger);
        let route = |run: &_, policy: Policy<'_>| self.provisioner.route(run, policy);
        outlooks.extend(self.readback.follow(&survey, &self.ledger, route, now));
        self.ledger.update(profiles, &survey, &outlooks, now);
        self.context.placement.hear_jobs(&self.namespace, &outlooks);
        self.context.probes.note_jobs(&self.namespace, &survey);
        let failures = self.provisioner.provide(profiles, &self.ledger);
        self.context.board.post(Posting {
            namespace: self.namespace.clone(),
            targets: self.provisioner.targets(&survey),
            jobs: outlooks.clone().into_iter().collect(),
            census: Census::take(&survey, &outlooks),
        });

        let all_have_answered = || self.collectors.have_all_reported() && !self.readback.is_waiting();
        self.began.take_if(|began| began.elapsed() >= FIRST_ANSWERS || all_have_answered());
        if self.began.is_some() {
            return Vec::new();
        }
        let seen = Seen {
            namespace: &self.namespace,
            survey: &survey,
            ledger: &self.ledger,
            outlooks: &outlooks,
            failures: &failures,
            scrapes: self.readback.verdicts(),
            is_excluded: self.context.config.excluded_namespaces.contains(&self.namespace),
            webhook_problem: self.context.webhook_problem().or(self.canary.problem()),
            image: &self.context.config.image,
            reach: Reach::of(&self.context.config),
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

    async fn write(&mut self, profile: &Profile, status: Status, pods: &[Arc<Pod>]) {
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
        let outcome = call(profiles.replace_subresource("status", profile.name(), &signed, &object)).await;
        OWN.count_write("NcclProfile", &outcome);
        match outcome {
            Ok(_) => {}
            Err(error) if is_conflict(&error) || is_not_found(&error) => {
                // Nothing was wrong with it, so it is still news.
                self.writes.entry(profile.uid().into()).and_modify(|write| write.status = Status::default());
                return;
            }
            Err(error) => return warn("the status", error),
        }

        let api: Api<Event> = Api::namespaced(client.clone(), &self.namespace);
        for event in events::announce(profile, &status, pods, self.context.clock.now()) {
            let outcome = call(api.create(&signed, &event)).await;
            OWN.count_write("Event", &outcome);
            if let Err(error) = outcome {
                return warn("an Event", error);
            }
        }
    }
}
