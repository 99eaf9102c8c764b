//! What the ports of the job's NICs say of themselves. One that has come up too slow is a fault (`degraded`), and the
//! growth of their counters says whether another fault is damage or congestion, and at which end (`counters`).

mod counters;
mod degraded;

use std::collections::BTreeMap;

use itertools::Itertools;
use ncclscope_model::evidence::{Evidence, Fact, Fault, Side, Symptom};
use ncclscope_model::{Details, EvidenceItem, Location, Place};
use ncclscope_protocol::Reply;
use ncclscope_protocol::observation::{MAX_NIC_STATUSES, NicStatus};

use self::counters::{CounterHistory, Flow};
use self::degraded::{Degraded, Nameplate};
use crate::agents::AgentId;
use crate::job::JobContext;
use crate::lifecycle::Lifecycle;
use crate::source::{Registration, ReplyOrigin, Source};

/// Of each kind, for one place.
const MAX_FACTS: usize = 2;

#[derive(Default)]
struct Nics {
    /// A node stays after its pod has gone, so that the end of a job does not pass for a repair.
    nodes: BTreeMap<String, Node>,
    degraded: Degraded,
    changes: Changes,
    /// Why a finding has no cause. It stays, for the report.
    note: Option<String>,
}

/// Since the last round.
#[derive(Default)]
struct Changes {
    has_new_nameplate: bool,
    has_new_counters: bool,
}

#[derive(Default)]
struct Node {
    nics: Vec<Nic>,
    /// The most that it has had.
    ranks: usize,
}

struct Nic {
    name: String,
    /// Several may see one NIC, and each counts from its own start.
    agent: AgentId,
    nameplate: Nameplate,
    counters: CounterHistory,
}

inventory::submit!(Registration::of::<Nics>());

impl Source for Nics {
    fn absorb(&mut self, job: &JobContext, origin: &ReplyOrigin, reply: &mut Reply) {
        let placed = std::mem::take(&mut reply.nics).into_iter().filter_map(|status| {
            Some((&job.roster.rank(job.roster.local(origin.agent, status.rank)?)?.place.node, status))
        });
        for (node, statuses) in &placed.chunk_by(|&(node, _)| node) {
            let node = self.nodes.entry(node.clone()).or_default();
            statuses.for_each(|(_, status)| node.take(job, origin, status, &mut self.changes));
        }
    }

    fn conclude(&mut self, job: &mut JobContext, findings: &Lifecycle) -> Vec<Evidence> {
        if std::mem::take(&mut self.changes.has_new_nameplate) || job.has_roster_changed {
            self.degraded.compare(job, &mut self.nodes);
        }
        if std::mem::take(&mut self.changes.has_new_counters) {
            let used =
                self.nodes.values_mut().flat_map(|node| &mut node.nics).filter(|nic| nic.nameplate.is_used);
            let has_fault = findings.open().any(|finding| finding.kind.blames_network());
            counters::find_congestion(used.map(|nic| &mut nic.counters).collect(), job.now, has_fault);
        }
        self.note = self.note.take().or_else(|| self.lack_of_counters(findings));
        self.degraded.evidence(job, &self.nodes, findings)
    }

    fn details(&self, _: &JobContext, details: &mut Details) {
        details.notes.extend(self.note.clone());
    }

    fn annotate(&self, job: &JobContext, fault: &mut Fault) {
        if !fault.symptom.kind().blames_network() {
            return;
        }
        let (since, mut facts, mut items) = (job.nanos(fault.since), Vec::new(), Vec::new());
        for (index, place) in fault.location.places().enumerate() {
            let node = || place.node.clone();
            let damaged = self.at(place).filter_map(|nic| Some((nic, nic.counters.damage_since(since)?)));
            for (nic, went_down) in damaged.take(MAX_FACTS) {
                facts.push(Fact::Damage { node: node(), nic: nic.name.clone(), went_down });
                items.push(item(place, nic));
            }
            let Some(flow) = flow_that_shows_congestion(&fault.symptom, index) else { continue };
            for nic in
                self.at(place).filter(|nic| nic.counters.is_congested_since(flow, since)).take(MAX_FACTS)
            {
                facts.push(Fact::Congestion {
                    node: node(),
                    nic: nic.name.clone(),
                    is_sending: flow == Flow::Out,
                });
                items.push(item(place, nic));
            }
        }
        // Damage makes senders wait too.
        if facts.iter().any(|fact| matches!(fact, Fact::Damage { .. })) {
            // A group's worst link is only an example, and its damage says nothing of the rest.
            if matches!(fault.location, Location::Shared { .. }) {
                return;
            }
            facts.retain(|fact| matches!(fact, Fact::Damage { .. }));
        }
        items.dedup();
        fault.facts.append(&mut facts);
        fault.items.append(&mut items);
    }
}

impl Node {
    fn take(&mut self, job: &JobContext, origin: &ReplyOrigin, status: NicStatus, changes: &mut Changes) {
        let (agent, nameplate) = (origin.agent, Nameplate::of(&status));
        let nics = &mut self.nics;
        let new = |name| Nic {
            name,
            agent,
            nameplate,
            counters: CounterHistory::new(status.counters, origin.answered_at),
        };
        match nics.iter().position(|nic| nic.name == status.name) {
            Some(index) if nics[index].agent == agent => {
                let nic = &mut nics[index];
                nic.counters.add(status.counters, origin.answered_at);
                changes.has_new_counters = true;
                changes.has_new_nameplate |= std::mem::replace(&mut nic.nameplate, nameplate) != nameplate;
                return;
            }
            Some(index) => {
                let is_taken_over = nameplate.is_used && !nics[index].nameplate.is_used;
                if job.roster.has_running_ranks(nics[index].agent) && !is_taken_over {
                    return;
                }
                nics[index] = new(status.name);
            }
            None if nics.len() < MAX_NIC_STATUSES => nics.push(new(status.name)),
            None => return,
        }
        changes.has_new_nameplate = true;
    }
}

impl Nics {
    fn lack_of_counters(&self, findings: &Lifecycle) -> Option<String> {
        let unexplained = findings.open().filter(|it| it.kind.blames_network() && it.cause.is_none());
        unexplained.flat_map(|it| it.location.places()).find_map(|place| {
            let nic = self.at(place).find(|nic| nic.counters.is_empty())?;
            Some(format!(
                "{} on {} shows no counters, so damage cannot be told from congestion. Read them on the node. A pod \
                 sees them only with hostNetwork, or where RDMA is in exclusive mode.",
                nic.name, place.node
            ))
        })
    }

    /// A place that names no NIC may have any of its node's.
    fn at<'a>(&'a self, place: &'a Place) -> impl Iterator<Item = &'a Nic> {
        let nics = self.nodes.get(&place.node).into_iter().flat_map(|node| &node.nics);
        nics.filter(|nic| {
            if place.nics.is_empty() { nic.nameplate.is_used } else { place.nics.contains(&nic.name) }
        })
    }
}

/// At the fault's first place, or its second. A NIC that is slow to receive fills the switch's queue by itself, so
/// only its own waits speak for it. Congestion does not stop a link for good.
fn flow_that_shows_congestion(symptom: &Symptom, place: usize) -> Option<Flow> {
    match symptom {
        Symptom::Stalled { .. }
        | Symptom::DegradedNic { .. }
        | Symptom::SlowPort { side: Side::Receiving, .. } => None,
        _ => Some(if place == 0 { Flow::Out } else { Flow::In }),
    }
}

fn item(place: &Place, nic: &Nic) -> EvidenceItem {
    let summary = format!("{} on {}, since its agent started", nic.name, place.node);
    EvidenceItem::new("NIC", &summary, &nic.counters.lines())
}
