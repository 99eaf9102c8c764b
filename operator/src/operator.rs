//! Starts the parts, and stops them in order.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Context as _;
use kube::Client;
use ncclscope_collector::MonotonicClock;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{oneshot, watch};
use tokio::time::{sleep, timeout};

use crate::admin::{self, Admin};
use crate::config::Config;
use crate::context::Context;
use crate::election::{Election, Leader};
use crate::probe::{self, ProbeContext};
use crate::provision::keep_own_monitor;
use crate::reconcile::{Reconciler, Subsystems};
use crate::task::{Task, spawn};
use crate::telemetry::OWN;
use crate::webhook::{self};
use crate::{fabric, fault, fence, fleet, placement};

/// A Service goes on sending to a pod for a moment after it is told to stop.
const DRAIN: Duration = Duration::from_secs(3);
/// The API server waits no longer for the webhook.
const LAST_CALLS: Duration = Duration::from_secs(3);
const FIRST_LISTS: Duration = Duration::from_secs(10);

/// Runs the operator until SIGTERM or SIGINT. It needs a multi-threaded runtime.
pub async fn run(config: Config) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let client =
        Client::try_default().await.context("cannot find the cluster: run in a pod, or set KUBECONFIG")?;
    let https = listen(&config, "--webhook-port", config.webhook_port).await?;
    let http = listen(&config, "--http-port", config.http_port).await?;
    let (announce, leader) = watch::channel(Leader::Unknown);
    let mut election = Election::new(&client, &config, announce);
    let context = Context { config: Arc::new(config), client, clock: MonotonicClock::start() };
    let subsystems = Subsystems::start(&context);
    let admin = Admin { config: context.config.clone(), leader: leader.clone(), parts: subsystems.clone() };
    let _admin = spawn(admin::serve(http, admin.into()));
    let (keep_serving, stop) = oneshot::channel::<()>();
    let webhook = tokio::spawn(webhook::serve(https, subsystems.webhook.clone(), async { drop(stop.await) }));
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "started");

    // A replica that cannot see the cluster yet leaves the lead to one that can.
    let campaign = async {
        settled(&subsystems).await;
        election.campaign(|| subsystems.webhook.registration.secret()).await;
    };
    let drain = tokio::select! {
        () = campaign => Duration::ZERO,
        () = lead_when_elected(leader, &context, &subsystems) => Duration::ZERO,
        _ = interrupt.recv() => Duration::ZERO,
        _ = terminate.recv() => DRAIN,
    };
    tracing::info!("stopping");
    step_down(&subsystems);
    tokio::join!(election.resign(), sleep(drain));
    drop(keep_serving);
    let _ = timeout(LAST_CALLS, webhook).await;
    Ok(())
}

async fn listen(config: &Config, flag: &str, port: u16) -> anyhow::Result<TcpListener> {
    let address = SocketAddr::new(config.listen_address(), port);
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address} ({flag})"))
}

async fn settled(Subsystems { webhook, crds, nodes, restart_binding, .. }: &Subsystems) {
    let mut profiles = webhook.profiles.clone();
    tokio::join!(profiles.filled(), webhook.registration.settled(), crds.settled());
    // So that a restart does not flip conditions. If these cannot be listed, the statuses will say so.
    let _ = timeout(FIRST_LISTS, async {
        tokio::join!(webhook.namespace_cache.filled(), nodes.filled(), restart_binding.filled())
    })
    .await;
}

async fn lead_when_elected(mut leader: watch::Receiver<Leader>, context: &Context, subsystems: &Subsystems) {
    let (Context { config, client, clock }, Subsystems { nodes, scrape_state, probes, placement, .. }) =
        (context.clone(), subsystems.clone());
    let for_probes = Arc::new(ProbeContext { config, client, clock, nodes, scrape_state, probes, placement });
    let secret = || subsystems.webhook.registration.secret();
    while leader.wait_for(|leader| *leader == Leader::Us).await.is_ok() {
        tracing::info!("leading");
        OWN.is_leader.store(true, Relaxed);
        tokio::select! {
            () = reconcile_namespaces(context, subsystems) => {}
            () = fleet::keep_default_profiles(context, &subsystems.webhook.profiles) => {}
            () = probe::run_controllers(&for_probes) => {}
            () = placement::keep(context, &subsystems.placement, &secret) => {}
            () = fence::keep(context, &for_probes, &subsystems.fabric, &subsystems.fence) => {}
            () = fabric::keep(context, &subsystems.scrape_state, &subsystems.fabric) => {}
            () = fault::keep(context, &subsystems.fabric, &subsystems.placement, &subsystems.nodes) => {}
            () = keep_own_monitor(context, &subsystems.crds, &subsystems.replicas, secret) => {}
            _ = leader.wait_for(|leader| *leader != Leader::Us) => tracing::warn!("no longer leading"),
        }
        step_down(subsystems);
    }
}

fn step_down(subsystems: &Subsystems) {
    OWN.is_leader.store(false, Relaxed);
    subsystems.scrape_state.clear();
    subsystems.probes.clear();
    subsystems.placement.clear();
    subsystems.fence.clear();
    subsystems.fabric.clear();
}

/// Keeps one reconciler for each namespace that has a profile.
async fn reconcile_namespaces(context: &Context, subsystems: &Subsystems) {
    let mut profiles = subsystems.webhook.profiles.clone();
    let mut reconcilers: BTreeMap<String, Task> = BTreeMap::new();
    loop {
        let namespaces: BTreeSet<_> =
            profiles.all().iter().filter_map(|profile| profile.metadata.namespace.clone()).collect();
        // One that has ended has panicked, and starts again.
        reconcilers.retain(|namespace, task| namespaces.contains(namespace) && !task.is_finished());
        subsystems.scrape_state.cover(&namespaces);
        for namespace in namespaces {
            reconcilers.entry(namespace).or_insert_with_key(|namespace| {
                spawn(Reconciler::new(context.clone(), subsystems.clone(), namespace).run())
            });
        }
        let _ = timeout(Duration::from_secs(10), profiles.changed()).await;
    }
}
