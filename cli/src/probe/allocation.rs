//! `srun ncclscope probe`: each task listens, and task 0 has them measure each other, as the operator does its pods.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::join_all;
use jiff::Timestamp;
use ncclscope_model::Place;
use ncclscope_operator::probe::NodeTest;
use ncclscope_probe::{
    Cause, Failure, Gpu, Listener, Measurement, Order, Plan, Secret, Transport, Trial, describe, measure,
};
use ncclscope_probe_report::{MeasuredPair, Results, Source};
use ncclscope_rendezvous::messages::{Member, Purpose, Welcome};
use ncclscope_rendezvous::{Caller, Host, Launch, Meeting, Stream, accept, receive, send};
use tokio::time::{Instant, sleep, timeout, timeout_at};

const CALLS_WITHIN: Duration = Duration::from_secs(30);
const CALLS_APART: Duration = Duration::from_millis(250);
/// In case task 0's node dies without a word.
const LISTENS_FOR: Duration = Duration::from_secs(3600);
const ANSWERS_WITHIN: Duration = Duration::from_secs(10);
/// On a node of eight GPUs that nothing keeps initialized.
const CUDA_STARTS_WITHIN: Duration = Duration::from_secs(60);

pub(super) struct Allocation<'a> {
    pub launch: &'a Launch,
    pub meeting: &'a Meeting,
    pub interface: Option<String>,
    pub plan: Plan,
    pub slow_below_percent: u8,
    pub expected: Option<u64>,
}

struct Node {
    address: SocketAddr,
    for_peers: SocketAddr,
    /// One over TCP, and through NCCL one for each GPU.
    places: Vec<Place>,
}

fn probes_secret(secret: &ncclscope_rendezvous::Secret) -> Result<Secret> {
    Ok(Secret::new(&secret.derive("probe"))?)
}

impl Allocation<'_> {
    /// Only task 0 has results.
    pub(super) fn test(&self) -> Result<Option<Results>> {
        crate::launch::allow_many_connections();
        let runtime = crate::single_thread_runtime()?;
        let outcome = match self.launch.member.number {
            0 => runtime.block_on(self.lead()).map(Some),
            _ => runtime.block_on(self.follow()).map(|()| None),
        };
        runtime.shutdown_background();
        outcome
    }

    /// Returns the port, which is served until this process ends.
    fn listen(&self, secret: Secret) -> Result<u16> {
        let listener = Listener::bind(super::prober(secret, self.interface.clone())?, None, 0)?;
        let port = listener.port();
        std::thread::spawn(move || listener.serve(LISTENS_FOR, Arc::<AtomicBool>::default()));
        Ok(port)
    }

    async fn follow(&self) -> Result<()> {
        let (member, began, mut ports) = (&self.launch.member, Instant::now(), BTreeMap::new());
        let mut purpose = |secret: &ncclscope_rendezvous::Secret| {
            // A file that an earlier job left has another secret.
            let secret = probes_secret(secret)?;
            let port = ports.get(secret.expose()).copied().map_or_else(|| self.listen(secret.clone()), Ok)?;
            ports.insert(secret.expose().to_owned(), port);
            Ok(Purpose::Probe(member.clone(), port))
        };
        loop {
            match self.meeting.call(&mut purpose).await {
                Ok(mut stream) => {
                    // Task 0 says nothing more, and hangs up when it has finished.
                    let _ = timeout(LISTENS_FOR, receive::<()>(&mut stream)).await;
                    return Ok(());
                }
                Err(error) if error.is::<Failure>() => return Err(error),
                Err(error) if began.elapsed() > CALLS_WITHIN => {
                    return Err(error
                        .context(format!("task {} on {} cannot reach task 0", member.number, member.node)));
                }
                Err(_) => sleep(CALLS_APART).await,
            }
        }
    }

    async fn lead(&self) -> Result<Results> {
        let host = self.meeting.open(&self.launch.member.node)?;
        let secret = probes_secret(&host.secret)?;
        // The others listen for as long as we hold their connections.
        let (listeners, _connections) = self.gather(&host, self.listen(secret.clone())?).await?;
        let absent = self.launch.tasks.absent(listeners.iter().map(|(member, _)| member));
        let absent =
            absent.map(|names| format!("nothing has come from {names}, so the links there are untested."));
        let mut failures = Vec::from_iter(absent.map(|why| Failure::new(Cause::Unreachable, why)));

        let mut firsts = BTreeMap::new();
        for (member, address) in &listeners {
            firsts.entry(&member.node).or_insert(*address);
        }
        ensure!(
            firsts.len() > 1 || !failures.is_empty(),
            "all tasks are on one node, which has no link to test"
        );
        let mut nodes = Vec::new();
        for node in
            join_all(firsts.into_iter().map(|(name, address)| self.describe(name, address, &secret))).await
        {
            node.map_or_else(|failure| failures.push(failure), |node| nodes.push(node));
        }

        let places = nodes.iter().map(|node| node.places.clone()).collect();
        let (mut test, mut pairs) =
            (NodeTest::new(places, self.slow_below_percent, self.expected), Vec::new());
        while let rounds @ [_, ..] = &test.next_rounds()[..] {
            for round in rounds {
                let results = join_all(round.iter().map(|&pair| self.measure(pair, &nodes, &secret))).await;
                for (pair, result) in round.iter().zip(results) {
                    let [near, far] = pair.map(|(node, gpu)| &nodes[node].places[gpu]);
                    test.record(Trial::of_pair(near, far, &result, Timestamp::now()));
                    let ends = [near.clone(), far.clone()];
                    pairs.extend(result.map(|measurement| MeasuredPair { ends, measurement }));
                }
            }
        }
        let judgement = test.judgement();
        failures.extend(judgement.failed.iter().filter_map(|trial| trial.outcome.clone().err()));
        Ok(Results::new(judgement, Source::Probe { pairs, failures }))
    }

    /// The tasks in order, each with its listener's address.
    async fn gather(
        &self,
        host: &Host,
        own_port: u16,
    ) -> Result<(Vec<(Member, SocketAddr)>, Vec<Box<dyn Stream>>)> {
        let ((calls, mut callers), own) = (tokio::sync::mpsc::unbounded_channel(), &self.launch.member);
        let mut listeners = BTreeMap::from([(0, (own.clone(), ([127, 0, 0, 1], own_port).into()))]);
        let (mut connections, deadline) = (Vec::new(), Instant::now() + CALLS_WITHIN);
        let gathering = async {
            while listeners.len() < own.of as usize
                && let Ok(Some(caller)) = timeout_at(deadline, callers.recv()).await
            {
                let Caller { purpose, peer, called, mut stream } = caller;
                let Purpose::Probe(member, port) = purpose else {
                    let _ = send(&mut stream, &Welcome::Err("task 0 runs a probe".into()), &[]).await;
                    continue;
                };
                let _ = send(&mut stream, &Welcome::Ok(()), &[]).await;
                if member.node != own.node {
                    listeners.insert(0, (own.clone(), SocketAddr::new(called, own_port)));
                }
                listeners.insert(member.number, (member, SocketAddr::new(peer, port)));
                connections.push(stream);
            }
        };
        tokio::select! {
            () = gathering => {}
            outcome = accept(host.listener.try_clone()?, &host.secret, move |it| drop(calls.send(it))) => {
                outcome.context("cannot answer the other tasks")?;
            }
        }
        Ok((listeners.into_values().collect(), connections))
    }

    async fn describe(&self, name: &str, address: SocketAddr, secret: &Secret) -> Result<Node, Failure> {
        let of_node = Place { node: name.into(), ..Place::default() };
        let untested = |cause, why: &str| Failure::new(cause, format!("{name} is untested: {why}"));
        let is_tcp = self.plan.transport == Transport::Tcp;
        let host = describe(address, secret, if is_tcp { ANSWERS_WITHIN } else { CUDA_STARTS_WITHIN }).await;
        let host = host.map_err(|failure| untested(failure.cause, &failure.message))?;
        let place = |gpu: &Gpu| Place {
            gpu: Some(gpu.bus_id.clone()),
            gpu_uuid: Some(gpu.uuid.clone()),
            ..of_node.clone()
        };
        let places = match &host.no_nccl {
            _ if is_tcp => vec![of_node.clone()],
            None if !host.gpus.is_empty() => host.gpus.iter().map(place).collect(),
            why => return Err(untested(Cause::NoNccl, why.as_deref().unwrap_or("its task has no GPU."))),
        };
        Ok(Node {
            address,
            for_peers: SocketAddr::new(host.address.unwrap_or(address.ip()), address.port()),
            places,
        })
    }

    async fn measure(
        &self,
        pair: [(usize, usize); 2],
        nodes: &[Node],
        secret: &Secret,
    ) -> Result<Measurement, Failure> {
        let ([near, far], [gpu, peer_gpu]) =
            (pair.map(|(node, _)| &nodes[node]), pair.map(|(_, gpu)| gpu as u32));
        let order = Order { peer: far.for_peers, plan: Plan { gpu, peer_gpu, ..self.plan.clone() } };
        let result = measure(near.address, secret, &order).await;
        // To its peer, a task that has gone looks like a link that is cut.
        if result.as_ref().is_err_and(|failure| failure.cause.blames_path()) {
            describe(far.address, secret, ANSWERS_WITHIN).await?;
        }
        result
    }
}
