//! Starts the parts, and stops them in order.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use kube::runtime::watcher;
use kube::{Api, Client};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

use crate::board::Board;
use crate::clock::Clock;
use crate::collect::Claims;
use crate::config::Config;
use crate::metrics::Admissions;
use crate::mirror::Mirror;
use crate::nodes::Nodes;
use crate::profile::Profile;
use crate::provision::{MonitorSupport, discovery};
use crate::reconcile::Reconciler;
use crate::task::Task;
use crate::webhook::{Lookout, Registration};
use crate::{metrics, webhook};

/// A Service goes on sending to a pod for a moment after it is told to stop.
const DRAIN: Duration = Duration::from_secs(3);
const FIRST_LISTS: Duration = Duration::from_secs(10);

/// What the operator's tasks share.
pub(crate) struct Context {
    pub config: Config,
    pub client: Client,
    pub clock: Clock,
    pub claims: Claims,
    pub profiles: Mirror<Profile>,
    pub nodes: Nodes,
    pub lookout: Lookout,
    pub registration: Registration,
    pub monitors: MonitorSupport,
    pub board: Board,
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
    let context = Arc::new(Context {
        clock: Clock::start(),
        claims: Claims::default(),
        profiles: Mirror::start(Api::all(client.clone()), (), watcher::Config::default(), |_| {}),
        nodes: Nodes::start(&client, &config),
        lookout: Lookout::start(&client),
        registration: Registration::start(&client, &config),
        monitors: MonitorSupport::start(&client),
        board: Board::default(),
        admissions: Admissions::default(),
        config,
        client,
    });

    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .merge(metrics::routes())
        .merge(discovery::routes())
        .with_state(context.clone());
    let _http = Task::spawn(async { axum::serve(http, routes).await.expect("serving never ends") });
    let _webhook = Task::spawn(webhook::serve(https, context.clone()));
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "started");

    tokio::select! {
        () = reconcile_namespaces(&context) => {}
        _ = interrupt.recv() => {}
        _ = terminate.recv() => sleep(DRAIN).await,
    }
    Ok(())
}

async fn listen(config: &Config, flag: &str, port: u16) -> anyhow::Result<TcpListener> {
    let address = SocketAddr::new(config.listen_address(), port);
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address} ({flag})"))
}

async fn readiness(State(context): State<Arc<Context>>) -> (StatusCode, String) {
    let problem = match context.profiles.is_filled() {
        true => context.webhook_problem(),
        false => Some("the NcclProfiles have not been listed yet".into()),
    };
    problem
        .map_or((StatusCode::OK, "ok\n".into()), |problem| (StatusCode::SERVICE_UNAVAILABLE, problem + "\n"))
}

/// Keeps one reconciler for each namespace that has a profile.
async fn reconcile_namespaces(context: &Arc<Context>) {
    let mut profiles = context.profiles.clone();
    tokio::join!(profiles.filled(), context.registration.settled(), context.monitors.settled());
    // So that a restart does not flip conditions. If these cannot be listed, the statuses will say so.
    let _ =
        timeout(FIRST_LISTS, async { tokio::join!(context.lookout.filled(), context.nodes.filled()) }).await;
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
