//! Starts the parts, and stops them in order.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use kube::Client;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{oneshot, watch};
use tokio::time::{sleep, timeout};

use crate::board::Board;
use crate::clock::Clock;
use crate::collect::Claims;
use crate::config::Config;
use crate::election::{Election, Leader};
use crate::metrics::{Admissions, OWN};
use crate::mirror::Mirror;
use crate::nodes::Nodes;
use crate::placement::Placement;
use crate::probe::Probes;
use crate::profile::Profile;
use crate::provision::{Crds, Replicas, keep_own_monitor};
use crate::reconcile::Reconciler;
use crate::task::Task;
use crate::webhook::{Lookout, Registration};
use crate::{admin, fleet, placement, probe, webhook};

/// A Service goes on sending to a pod for a moment after it is told to stop.
const DRAIN: Duration = Duration::from_secs(3);
/// The API server waits no longer for the webhook.
const LAST_CALLS: Duration = Duration::from_secs(3);
const FIRST_LISTS: Duration = Duration::from_secs(10);

/// What the operator's tasks share.
pub(crate) struct Context {
    pub config: Config,
    pub client: Client,
    pub clock: Clock,
    pub leader: watch::Receiver<Leader>,
    pub replicas: Replicas,
    pub claims: Claims,
    pub profiles: Mirror<Profile>,
    pub nodes: Nodes,
    pub lookout: Lookout,
    pub registration: Registration,
    pub crds: Crds,
    pub board: Board,
    pub probes: Probes,
    pub placement: Placement,
    pub admissions: Admissions,
}

impl Context {
    /// Why no pod can be injected, as far as we can tell.
    pub(crate) fn webhook_problem(&self) -> Option<String> {
        self.registration.problem().or_else(|| self.lookout.problem())
    }
}

/// Runs the operator until SIGTERM or SIGINT. It needs a multi-threaded runtime.
pub async fn run(config: Config) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let client =
        Client::try_default().await.context("cannot find the cluster: run in a pod, or set KUBECONFIG")?;
    let https = listen(&config, "--webhook-port", config.webhook_port).await?;
    let http = listen(&config, "--http-port", config.http_port).await?;
    let (announce, leader) = watch::channel(Leader::Unknown);
    let mut election = Election::new(&client, &config, announce);
    let mode = config.fleet.mode;
    let context = Arc::new(Context {
        clock: Clock::start(),
        leader,
        replicas: Replicas::start(&client, &config),
        claims: Claims::default(),
        profiles: config.scope.mirror(&client, move |profile: &mut Profile| profile.fleet_mode = mode),
        nodes: Nodes::start(&client, &config),
        lookout: Lookout::start(&client, &config.scope),
        registration: Registration::start(&client, &config),
        crds: Crds::start(&client),
        board: Board::default(),
        probes: Probes::default(),
        placement: Placement::default(),
        admissions: Admissions::default(),
        config,
        client,
    });

    let _admin = Task::spawn(admin::serve(http, context.clone()));
    let (keep_serving, stop) = oneshot::channel::<()>();
    let webhook = tokio::spawn(webhook::serve(https, context.clone(), async { drop(stop.await) }));
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "started");

    // A replica that cannot see the cluster yet leaves the lead to one that can.
    let stand = async {
        settled(&context).await;
        election.stand(|| context.registration.secret()).await;
    };
    let drain = tokio::select! {
        () = stand => Duration::ZERO,
        () = lead_when_elected(&context) => Duration::ZERO,
        _ = interrupt.recv() => Duration::ZERO,
        _ = terminate.recv() => DRAIN,
    };
    tracing::info!("stopping");
    step_down(&context);
    tokio::join!(election.resign(), sleep(drain));
    drop(keep_serving);
    let _ = timeout(LAST_CALLS, webhook).await;
    Ok(())
}

async fn listen(config: &Config, flag: &str, port: u16) -> anyhow::Result<TcpListener> {
    let address = SocketAddr::new(config.listen_address(), port);
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address} ({flag})"))
}

async fn settled(context: &Context) {
    let mut profiles = context.profiles.clone();
    tokio::join!(profiles.filled(), context.registration.settled(), context.crds.settled());
    // So that a restart does not flip conditions. If these cannot be listed, the statuses will say so.
    let _ =
        timeout(FIRST_LISTS, async { tokio::join!(context.lookout.filled(), context.nodes.filled()) }).await;
}

async fn lead_when_elected(context: &Arc<Context>) {
    let mut leader = context.leader.clone();
    while leader.wait_for(|leader| *leader == Leader::Us).await.is_ok() {
        tracing::info!("leading");
        OWN.leader.set(1);
        tokio::select! {
            () = reconcile_namespaces(context) => {}
            () = fleet::keep_default_profiles(context) => {}
            () = probe::tend_all(context) => {}
            () = placement::keep(context) => {}
            () = keep_own_monitor(context) => {}
            _ = leader.wait_for(|leader| *leader != Leader::Us) => tracing::warn!("no longer leading"),
        }
        step_down(context);
    }
}

fn step_down(context: &Context) {
    OWN.leader.set(0);
    context.board.clear();
    context.probes.clear();
    context.placement.clear();
}

/// Keeps one reconciler for each namespace that has a profile.
async fn reconcile_namespaces(context: &Arc<Context>) {
    let mut profiles = context.profiles.clone();
    let mut reconcilers: BTreeMap<String, Task> = BTreeMap::new();
    loop {
        let namespaces: BTreeSet<_> =
            profiles.all().iter().filter_map(|profile| profile.metadata.namespace.clone()).collect();
        // One that has ended has panicked, and starts again.
        reconcilers.retain(|namespace, task| namespaces.contains(namespace) && !task.has_ended());
        context.board.cover(&namespaces);
        for namespace in namespaces {
            reconcilers.entry(namespace).or_insert_with_key(|namespace| {
                Task::spawn(Reconciler::new(context.clone(), namespace).run())
            });
        }
        let _ = timeout(Duration::from_secs(10), profiles.changed()).await;
    }
}
