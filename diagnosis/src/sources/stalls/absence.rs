//! Which of the ranks that are missing from an operation to name. A rank that ends takes others with it, so only
//! the first to end is named, and none where that cannot be told.

use std::collections::BTreeMap;

use ncclscope_model::evidence::{Absence, Ending, Fault, HangCause};
use ncclscope_model::{Component, FindingKind, Location, Place};

use super::JobProgress;
use super::hangs::Queue;
use crate::roster::RankId;
use crate::{MILLISECOND, Nanos};

const MAX_FAULTS: usize = 8;
/// Agents are asked every half second and not at one instant, so ends closer than this could be in either order.
const MIN_LEAD: Nanos = 750 * MILLISECOND;

/// An [`Absence`], in the order in which ranks are suspected.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Missing {
    Ended { at: Nanos, how: Ending },
    Stopped,
    NeverEntered,
}

struct Absent<'a> {
    why: Missing,
    id: RankId,
    place: &'a Place,
    queue: &'a Queue<'a>,
}

pub(super) fn faults(scene: &JobProgress, absent: BTreeMap<RankId, (Missing, &Queue)>) -> Vec<Fault> {
    let placed = |(id, (why, queue))| Some(Absent { why, id, place: &scene.roster.rank(id)?.place, queue });
    let mut absent: Vec<_> = absent.into_iter().filter_map(placed).collect();
    absent.sort_by_key(|it| (it.why, it.place));
    let are_most = absent.len() > scene.waits.len();
    match absent.first() {
        Some(&Absent { why: Missing::Ended { at, how }, .. }) => vec![first_to_end(scene, &absent, at, how)],
        Some(Absent { why: Missing::NeverEntered, .. }) if are_most && absent.len() > 1 => {
            vec![hang(scene, &absent, Location::Job, HangCause::MostAbsent)]
        }
        _ => {
            // Ranks that never entered may only be waiting for a stopped one outside NCCL.
            let why = absent.first().map(|it| it.why);
            absent.retain(|it| Some(it.why) == why);
            absent.sort_by_key(|it| (&it.place.node, it.place));
            absent
                .chunk_by(|a, b| a.place.node == b.place.node)
                .take(MAX_FAULTS)
                .map(|it| named(scene, it))
                .collect()
        }
    }
}

/// One fault for them all, since whatever the others do now may follow from that end.
fn first_to_end(scene: &JobProgress, absent: &[Absent], first_at: Nanos, how: Ending) -> Fault {
    let first = &absent[0];
    let is_tied = |other: &&Absent| match other.why {
        Missing::Ended { at, .. } if other.id.agent == first.id.agent => at == first_at,
        Missing::Ended { at, .. } => at - first_at < MIN_LEAD,
        _ => false,
    };
    let tied: Vec<_> = absent.iter().filter(is_tied).collect();
    // Where the rest of a job ends with no sign of failure, it is the ranks that wait which made a call too many.
    let may_be_done = match how {
        Ending::Failed(_) | Ending::Killed(_) => false,
        Ending::Vanished => absent.len() > scene.waits.len(),
        Ending::Finished | Ending::Left => absent.len() >= scene.waits.len(),
    };
    if may_be_done {
        return hang(scene, absent, Location::Job, HangCause::OthersEnded { ranks: absent.len() });
    }
    if tied.len() == 1 {
        return named(scene, absent);
    }
    let location = if tied.iter().all(|it| it.place.node == first.place.node) {
        let pod = first.place.pod.clone().filter(|_| tied.iter().all(|it| it.place.pod == first.place.pod));
        Location::At(Place { pod, ..first.place.whole_node() })
    } else {
        Location::Job
    };
    hang(scene, absent, location, HangCause::EndedTogether { ranks: tied.len() })
}

/// Names the first of these.
fn named(scene: &JobProgress, absent: &[Absent]) -> Fault {
    let why = match absent[0].why {
        Missing::Ended { how, .. } => Absence::Ended(how),
        Missing::Stopped => Absence::Stopped,
        Missing::NeverEntered => Absence::NeverEntered,
    };
    // Without kernel events, some of a node's ranks may only be waiting for another of them.
    let is_unclear = scene.lacks_kernels && why == Absence::NeverEntered && absent.len() > 1;
    let (place, others) = if is_unclear {
        (absent[0].place.whole_node(), absent)
    } else {
        (absent[0].place.clone(), &absent[1..])
    };
    let others = others.iter().filter_map(|it| it.place.rank).collect();
    hang(scene, absent, Location::At(place), HangCause::Absent { why, others })
}

fn hang(scene: &JobProgress, absent: &[Absent], location: Location, cause: HangCause) -> Fault {
    let explains = absent.iter().map(|it| (FindingKind::Hang, Component::rank(it.place))).collect();
    Fault { explains, ..absent[0].queue.hang(scene, location, cause) }
}
