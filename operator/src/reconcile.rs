//! One namespace's loop: look, decide, write.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kube::Api;
use kube::runtime::watcher;
use serde_json::json;
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep, timeout};

use crate::allowed_networks::AllowedNetworks;
use crate::cache::Cache;
use crate::collectors::Collectors;
use crate::context::Context;
use crate::event;
use crate::fabric::FabricState;
use crate::fence::FenceState;
use crate::job::Attempts;
use crate::job_index::JobIndex;
use crate::job_records::{JobRecords, JobStates};
use crate::nodes::Nodes;
use crate::placement::Placement;
use crate::pod::Pod;
use crate::probe::Probes;
use crate::profile::{Policy, Profile, Status, in_force};
use crate::provision::{Crds, Provisioner, Replicas, read_records};
use crate::readback::Readback;
use crate::restart::{self, PolicyBinding, Restarter};
use crate::scrape_state::{JobCounts, NamespaceState, ScrapeState};
use crate::status::{self, Seen, events, pacing};
use crate::task::{is_conflict, is_not_found, signed, typed, write};
use crate::webhook::{Canary, OptOut, Webhook};

/// A thousand pods that start together are looked at a few times, not a thousand.
const MIN_PAUSE: Duration = Duration::from_millis(200);
/// What agents report, an edit of a profile, and the passing of time are noticed this soon.
const MAX_PAUSE: Duration = Duration::from_secs(1);
/// A new leader waits up to this long for agents' first answers, before it says that their jobs are not reporting.
const FIRST_ANSWERS: Duration = Duration::from_secs(3);
/// Of a profile against a pod or another profile. So many take a few milliseconds.
const FEW_MATCHES: usize = 2000;

/// The parts of the operator that every replica runs.
#[derive(Clone)]
pub(crate) struct Subsystems {
    pub webhook: Arc<Webhook>,
    pub nodes: Arc<Nodes>,
    pub restart_binding: Arc<PolicyBinding>,
    pub crds: Arc<Crds>,
    pub replicas: Arc<Replicas>,
    pub scrape_state: Arc<ScrapeState>,
    pub probes: Arc<Probes>,
    pub placement: Arc<Placement>,
    pub fence: Arc<FenceState>,
    pub fabric: Arc<FabricState>,
}

impl Subsystems {
    pub(crate) fn start(context @ Context { config, client, .. }: &Context) -> Self {
        Self {
            webhook: Webhook::start(context).into(),
            nodes: Nodes::start(client, config).into(),
            restart_binding: PolicyBinding::start(client, config).into(),
            crds: Crds::start(client).into(),
            replicas: Replicas::start(client, config).into(),
            scrape_state: Arc::default(),
            probes: Arc::default(),
            placement: Arc::default(),
            fence: Arc::default(),
            fabric: Arc::default(),
        }
    }
}

pub(crate) struct Reconciler {
    context: Context,
    subsystems: Subsystems,
    namespace: String,
    /// Until the first status is due.
    began: Option<Instant>,
    attempts: Attempts,
    canary: Canary,
    opt_out: OptOut,
    collectors: Collectors,
    job_records: JobRecords,
    provisioner: Provisioner,
    readback: Readback,
    restarter: Restarter,
    /// By the profile's UID, the last attempt to write a status.
    writes: BTreeMap<String, (Instant, Status)>,
}

/// The pods that concern some profile. Others take no memory, and so are listed again when a profile changes.
struct Pods {
    /// Each profile's UID and generation.
    filtered_by: Vec<(String, Option<i64>)>,
    cache: Cache<Pod>,
}

impl Pods {
    async fn watch(api: Api<Pod>, profiles: &[Arc<Profile>]) -> Self {
        let kept = profiles.to_vec();
        let mut cache = Cache::filtering(vec![api], watcher::Config::default(), move |pod| {
            pod.shrink();
            // A copy has none of the spare room that its lists were read into.
            *pod = pod.clone();
            Policy::for_pod(&kept, pod).is_some()
        });
        cache.filled().await;
        Self { filtered_by: generations(profiles), cache }
    }
}

fn generations(profiles: &[Arc<Profile>]) -> Vec<(String, Option<i64>)> {
    profiles.iter().map(|profile| (profile.uid().into(), profile.metadata.generation)).collect()
}

impl Reconciler {
    pub(crate) fn new(context: Context, subsystems: Subsystems, namespace: &str) -> Self {
        let keys = subsystems.webhook.registration.keyring();
        Self {
            namespace: namespace.into(),
            began: None,
            attempts: Attempts::default(),
            canary: Canary::start(&context, subsystems.webhook.profiles.clone(), namespace),
            opt_out: OptOut::start(&context.client, namespace),
            collectors: Collectors::new(&context, keys.clone(), namespace),
            job_records: JobRecords::default(),
            provisioner: Provisioner::new(context.clone(), subsystems.crds.clone(), keys, namespace),
            readback: Readback::start(&context.config, namespace),
            restarter: Restarter::new(
                &context,
                subsystems.restart_binding.clone(),
                subsystems.nodes.clone(),
                namespace,
            ),
            writes: BTreeMap::new(),
            context,
            subsystems,
        }
    }

    pub(crate) async fn run(mut self) {
        let stored = read_records(&self.context.client, &self.namespace).await;
        self.job_records = JobRecords::restore(&self.profiles(), stored);
        let api = Api::namespaced(self.context.client.clone(), &self.namespace);
        let mut pods = Pods::watch(api.clone(), &self.profiles()).await;
        tokio::join!(self.canary.settled(), self.opt_out.settled());
        self.began = Some(Instant::now());
        loop {
            let profiles = self.profiles();
            if pods.filtered_by != generations(&profiles) {
                pods = Pods::watch(api.clone(), &profiles).await;
            }
            let all = pods.cache.all();
            // A tenant decides how long this takes, and the webhook shares our threads.
            let is_long = profiles.len() * (profiles.len() + all.len()) > FEW_MATCHES;
            let mut reconcile = || self.reconcile(&profiles, &all);
            for (profile, status) in if is_long { block_in_place(reconcile) } else { reconcile() } {
                self.write(&profile, status, &all).await;
            }
            sleep(MIN_PAUSE).await;
            let _ = timeout(MAX_PAUSE - MIN_PAUSE, pods.cache.changed()).await;
        }
    }

    fn profiles(&self) -> Vec<Arc<Profile>> {
        in_force(&self.subsystems.webhook.profiles.in_namespace(&self.namespace))
    }

    /// Directs the background tasks, and returns the statuses that are due to be written.
    fn reconcile(&mut self, profiles: &[Arc<Profile>], pods: &[Arc<Pod>]) -> Vec<(Arc<Profile>, Status)> {
        let now = self.context.clock.now();

        let recorded = profiles.iter().flat_map(|profile| self.job_records.jobs_of(profile));
        self.attempts.update(pods, recorded.map(|(run, record)| (run, record.finished_at)));
        let job_index = JobIndex::new(profiles, pods, &self.attempts);
        let (nodes, fabric) = (&self.subsystems.nodes, self.subsystems.fabric.latest());
        let mut job_states = self.collectors.follow(&job_index, nodes, &fabric, &self.job_records);
        let is_opted_out = self.opt_out.is_set();
        self.canary.update(profiles, &job_index, is_opted_out);
        let route = |run: &_, policy: Policy<'_>| self.provisioner.route(run, policy);
        job_states.extend(self.readback.follow(&job_index, &self.job_records, route, now));
        self.job_records.update(profiles, &job_index, &job_states, now);
        let failures = self.provisioner.provide(profiles, &self.job_records);
        self.publish(&job_index, &job_states);

        let all_have_answered = || self.collectors.have_all_reported() && !self.readback.is_waiting();
        self.began.take_if(|began| began.elapsed() >= FIRST_ANSWERS || all_have_answered());
        if self.began.is_some() {
            return Vec::new();
        }
        let seen = Seen {
            namespace: &self.namespace,
            job_index: &job_index,
            job_records: &self.job_records,
            job_states: &job_states,
            failures: &failures,
            scrapes: self.readback.verdicts(),
            is_excluded: self.context.config.excluded_namespaces.contains(&self.namespace),
            is_opted_out,
            webhook_problem: self.subsystems.webhook.problem().or(self.canary.problem()),
            image: &self.context.config.image,
            allowed_networks: AllowedNetworks::of(&self.context.config),
            node_access: self.subsystems.nodes.access(),
        };
        self.writes.retain(|uid, _| profiles.iter().any(|profile| profile.uid() == uid));
        let due = profiles.iter().filter_map(|profile| {
            let mut status = status::describe(profile, &seen, now);
            self.restarter.follow((profile, profiles), &seen, &mut status, now);
            let last = self.writes.get(profile.uid()).map(|(at, status)| (status, at.elapsed()));
            pacing::is_due(&profile.status, &status, last).then(|| (profile.clone(), status))
        });
        let due = due.collect();
        self.restarter.end_round();
        due
    }

    /// To placement, and for probes, the view of the fabric and Prometheus.
    fn publish(&self, job_index: &JobIndex<'_>, job_states: &JobStates) {
        self.subsystems.placement.add_jobs(&self.namespace, job_states);
        self.subsystems.scrape_state.post(NamespaceState {
            namespace: self.namespace.clone(),
            targets: self.provisioner.targets(job_index),
            jobs: self.collectors.crashed().into_iter().chain(job_states.clone()).collect(),
            busy_nodes: job_index.members.iter().filter_map(|it| it.pod.spec.node_name.clone()).collect(),
            job_counts: JobCounts::take(job_index, job_states),
        });
    }

    async fn write(&mut self, profile: &Profile, status: Status, pods: &[Arc<Pod>]) {
        self.writes.insert(profile.uid().into(), (Instant::now(), status.clone()));
        let (client, namespace) = (&self.context.client, &self.namespace);

        // The metadata holds the version that we read, so no Event is announced from a stale status.
        let object = typed::<Profile>(json!({"metadata": profile.metadata, "status": status}));
        let (api, name) = (Api::<Profile>::namespaced(client.clone(), namespace), profile.name());
        match write("NcclProfile", api.replace_subresource("status", name, &signed(), &object)).await {
            Ok(_) => {
                let restarts = restart::events::announce(profile, &status, pods);
                for (regarding, event) in restarts.into_iter().chain(events::announce(profile, &status, pods))
                {
                    if !event::publish(client, &regarding, &event).await {
                        break;
                    }
                }
            }
            // Nothing was wrong with it, so it is still news.
            Err(error) if is_conflict(&error) || is_not_found(&error) => {
                self.writes.entry(profile.uid().into()).and_modify(|(_, sent)| *sent = Status::default());
            }
            Err(error) => {
                tracing::warn!(namespace, profile = name, "cannot write the status: {error:#}")
            }
        }
    }
}
