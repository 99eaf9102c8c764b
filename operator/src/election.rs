//! Which replica collects and writes. It is the one that holds a Lease, taken as client-go takes one: each write
//! names the version that was read, and a holder is given up for dead by our own clock, never by the Lease's
//! times. So nodes' clocks need not agree, and a leader that is cut off stops before another starts.

use std::net::SocketAddr;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, OwnerReference};
use kube::{Api, Client};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use crate::config::Config;
use crate::task::{call, is_conflict, signed};

/// A Lease that has not changed for so long is free.
const LEASE_LASTS: Duration = Duration::from_secs(15);
/// A leader that could not renew for so long stops.
const LEAD_LASTS: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(3);
const LOOK_EVERY: Duration = Duration::from_secs(1);
const DEADLINE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Leader {
    #[default]
    Unknown,
    Us,
    /// Where it serves HTTP.
    Other(SocketAddr),
}

pub(crate) struct Election {
    leases: Api<Lease>,
    name: String,
    /// Our pod's name and address, as `NAME_ADDRESS`.
    identity: String,
    leader: watch::Sender<Leader>,
    /// The Lease's version, and when we first saw that.
    seen: (Option<String>, Instant),
}

impl Election {
    pub(crate) fn new(client: &Client, config: &Config, leader: watch::Sender<Leader>) -> Self {
        Self {
            leases: Api::namespaced(client.clone(), &config.namespace),
            name: config.name.clone(),
            identity: format!("{}_{}", config.pod_name, config.http_address()),
            leader,
            seen: (None, Instant::now()),
        }
    }

    /// Never returns. The Lease is given `owner`, so that it goes when the release does.
    pub(crate) async fn campaign(&mut self, owner: impl Fn() -> Option<OwnerReference>) {
        let mut leads_until = None;
        loop {
            let began = Instant::now();
            let outcome =
                timeout_at(leads_until.unwrap_or(began + DEADLINE), self.try_to_hold(owner())).await;
            let leader = match outcome.unwrap_or_else(|elapsed| Err(elapsed.into())) {
                Ok(leader) => {
                    leads_until = (leader == Leader::Us).then_some(began + LEAD_LASTS);
                    leader
                }
                Err(error) => {
                    if !is_conflict(&error) {
                        tracing::warn!(lease = self.name, "cannot take part in the election: {error:#}");
                    }
                    leads_until = leads_until.filter(|&until| Instant::now() < until);
                    leads_until.map_or(Leader::Unknown, |_| Leader::Us)
                }
            };
            self.leader.send_if_modified(|known| std::mem::replace(known, leader) != leader);
            sleep_until(leads_until.map_or(began + LOOK_EVERY, |until| until.min(began + RENEW_EVERY))).await;
        }
    }

    /// Lets another replica take over at once. Our own work must have stopped.
    pub(crate) async fn resign(&mut self) {
        self.leader.send_replace(Leader::Unknown);
        let release = async {
            let mut lease = call(self.leases.get_opt(&self.name)).await?.unwrap_or_default();
            let spec = lease.spec.get_or_insert_default();
            if spec.holder_identity.take_if(|holder| *holder == self.identity).is_some() {
                self.write(&lease).await?;
            }
            anyhow::Ok(())
        };
        if let Ok(Err(error)) = timeout(DEADLINE, release).await {
            tracing::warn!(lease = self.name, "cannot hand over, so the next leader will wait: {error:#}");
        }
    }

    async fn try_to_hold(&mut self, owner: Option<OwnerReference>) -> anyhow::Result<Leader> {
        let mut lease = call(self.leases.get_opt(&self.name)).await?.unwrap_or_default();
        if self.seen.0 != lease.metadata.resource_version {
            self.seen = (lease.metadata.resource_version.clone(), Instant::now());
        }
        let spec = lease.spec.take().unwrap_or_default();
        if let Some(rival) = rival(&spec, &self.identity, self.seen.1.elapsed()) {
            let address = rival.rsplit('_').next().and_then(|address| address.parse().ok());
            return Ok(address.map_or(Leader::Unknown, Leader::Other));
        }
        lease.metadata.name = Some(self.name.clone());
        lease.metadata.owner_references = owner.map(|owner| vec![owner]).or(lease.metadata.owner_references);
        lease.spec = Some(held(spec, &self.identity, Timestamp::now()));
        self.write(&lease).await.map(|()| Leader::Us)
    }

    /// With no version this creates it, under a name that RBAC can see and so narrow our right to.
    async fn write(&self, lease: &Lease) -> anyhow::Result<()> {
        call(self.leases.replace(&self.name, &signed(), lease)).await.map(drop)
    }
}

/// Who holds the Lease against us.
fn rival<'a>(spec: &'a LeaseSpec, identity: &str, unchanged_for: Duration) -> Option<&'a str> {
    let holder = spec.holder_identity.as_deref()?;
    (!holder.is_empty() && holder != identity && unchanged_for < LEASE_LASTS).then_some(holder)
}

fn held(mut spec: LeaseSpec, identity: &str, now: Timestamp) -> LeaseSpec {
    if spec.holder_identity.replace(identity.into()).as_deref() != Some(identity) {
        spec.acquire_time = Some(MicroTime(now));
        spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
    }
    spec.renew_time = Some(MicroTime(now));
    spec.lease_duration_seconds = Some(LEASE_LASTS.as_secs() as i32);
    spec
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::at;

    #[test]
    fn a_holder_is_respected_until_it_has_been_silent_whatever_its_clock_says() {
        for its_time in [at(-1_000_000_000), at(1_000_000_000)] {
            let spec = held(LeaseSpec::default(), "a", its_time);
            assert_eq!(rival(&spec, "b", LEAD_LASTS), Some("a"));
            assert_eq!(rival(&spec, "b", LEASE_LASTS), None);
            assert_eq!(rival(&spec, "a", Duration::ZERO), None);
        }
        assert_eq!(rival(&LeaseSpec::default(), "b", Duration::ZERO), None);
    }

    #[test]
    fn only_a_new_holder_counts_as_a_transition() {
        let renewed = held(held(LeaseSpec::default(), "a", at(0)), "a", at(3));
        assert_eq!((renewed.lease_transitions, &renewed.acquire_time), (Some(0), &Some(MicroTime(at(0)))));
        let taken = held(renewed, "b", at(20));
        assert_eq!((taken.lease_transitions, taken.acquire_time), (Some(1), Some(MicroTime(at(20)))));
    }
}
