//! Which of the ranks that are missing from an operation to name. A rank that ends takes others with it, so only
//! the first to end is named, and none where that cannot be told.

use std::collections::BTreeMap;

use ncclscope_model::Place;

use super::Scene;
use super::hangs::Queue;
use crate::ledger::{Cause, Claim, Figure, Site};
use crate::roster::RankId;
use crate::{MILLISECOND, Nanos, words};

const MAX_CLAIMS: usize = 8;
/// Agents are asked every half second and not at one instant, so ends closer than this could be in either order.
const MIN_LEAD: Nanos = 750 * MILLISECOND;

/// Why a rank is not in an operation that others wait in.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Absence {
    Ended { at: Nanos, how: Ending },
    Stopped,
    NeverEntered,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Ending {
    /// It gave no exit status, and did not destroy the communicator.
    Vanished,
    Failed(u8),
    Finished,
    /// It destroyed the communicator, and has given no exit status.
    Left,
}

struct Absent<'a> {
    why: Absence,
    id: RankId,
    place: &'a Place,
    queue: &'a Queue<'a>,
}

pub(super) fn claims(scene: &Scene, absent: BTreeMap<RankId, (Absence, &Queue)>) -> Vec<Claim> {
    let placed = |(id, (why, queue))| Some(Absent { why, id, place: &scene.roster.rank(id)?.place, queue });
    let mut absent: Vec<_> = absent.into_iter().filter_map(placed).collect();
    absent.sort_by_key(|it| (it.why, it.place));
    let are_most = absent.len() > scene.waits.len();
    match absent.first() {
        Some(&Absent { why: Absence::Ended { at, how }, .. }) => vec![first_to_end(scene, &absent, at, how)],
        Some(Absent { why: Absence::NeverEntered, .. }) if are_most && absent.len() > 1 => {
            let what =
                format!(", which most ranks were not seen to enter.{}", waiter(scene, absent[0].queue));
            vec![claim(&absent, Site::Unknown, &what)]
        }
        _ => {
            // Ranks that never entered may only be waiting for a stopped one outside NCCL.
            let why = absent.first().map(|it| it.why);
            absent.retain(|it| Some(it.why) == why);
            absent.sort_by_key(|it| (&it.place.node, it.place));
            absent.chunk_by(|a, b| a.place.node == b.place.node).take(MAX_CLAIMS).map(named).collect()
        }
    }
}

/// One claim for them all, since whatever the others do now may follow from that end.
fn first_to_end(scene: &Scene, absent: &[Absent], first_at: Nanos, how: Ending) -> Claim {
    let first = &absent[0];
    let is_tied = |other: &&Absent| match other.why {
        Absence::Ended { at, .. } if other.id.agent == first.id.agent => at == first_at,
        Absence::Ended { at, .. } => at - first_at < MIN_LEAD,
        _ => false,
    };
    let tied: Vec<_> = absent.iter().filter(is_tied).collect();
    // Where the rest of a job ends with no sign of failure, it is the ranks that wait which made a call too many.
    let may_be_done = match how {
        Ending::Failed(_) => false,
        Ending::Vanished => absent.len() > scene.waits.len(),
        Ending::Finished | Ending::Left => absent.len() >= scene.waits.len(),
    };
    if may_be_done {
        let what = format!(
            ", and {} ended or destroyed the communicator without finishing it.{} Look for a call that only some ranks \
             make, and read the end of the others' logs.",
            if absent.len() == 1 {
                "another has".to_owned()
            } else {
                format!("{} others have", absent.len())
            },
            waiter(scene, first.queue),
        );
        return claim(absent, Site::Unknown, &what);
    }
    if tied.len() == 1 {
        return named(absent);
    }
    let (site, there) = if tied.iter().all(|it| it.place.node == first.place.node) {
        let pod = first.place.pod.clone().filter(|_| tied.iter().all(|it| it.place.pod == first.place.pod));
        let place = Place { node: first.place.node.clone(), pod, ..Place::default() };
        (Site::At(place), format!(" on {}", first.place.node))
    } else {
        (Site::Unknown, String::new())
    };
    let what = format!(
        ". {} ranks{there} ended too close together to tell which was first. Look for the earliest error in their logs.",
        tied.len()
    );
    claim(absent, site, &what)
}

/// Names the first of these.
fn named(absent: &[Absent]) -> Claim {
    let (what, advice) = match absent[0].why {
        Absence::Ended { how: Ending::Vanished, .. } => {
            ("has exited".into(), "Read the end of its log, and check for an out-of-memory kill.")
        }
        Absence::Ended { how: Ending::Failed(status), .. } => {
            (format!("has exited with status {status}"), "Read the end of its log.")
        }
        Absence::Ended { how: Ending::Finished, .. } => {
            ("has exited with status 0".into(), "Check whether it ran out of data before the others.")
        }
        Absence::Ended { how: Ending::Left, .. } => {
            ("has destroyed the communicator".into(), "Check whether it ran out of data before the others.")
        }
        Absence::Stopped => {
            ("is not running".into(), "Check whether its process is stopped, in a debugger or dumping core.")
        }
        Absence::NeverEntered => {
            ("never entered it".into(), "Take its stack (py-spy dump), and check its GPU and data loading.")
        }
    };
    let more =
        if absent.len() > 1 { format!(" {} more are missing too.", absent.len() - 1) } else { String::new() };
    let place = absent[0].place;
    claim(absent, Site::At(place.clone()), &format!(". {} {what}.{more} {advice}", words::rank(place)))
}

fn waiter(scene: &Scene, queue: &Queue) -> String {
    let rank = scene.roster.member(queue.wait.member).and_then(|id| scene.roster.rank(id));
    rank.map(|rank| format!(" {} is waiting: take its stack.", words::rank(&rank.place))).unwrap_or_default()
}

/// `what` goes on from the words for the queue.
fn claim(absent: &[Absent], site: Site, what: &str) -> Claim {
    let Absent { id, queue, .. } = absent[0];
    Claim {
        cause: Cause::Hang(id),
        site,
        figure: Figure::None,
        message: queue.describe() + what,
        since: queue.since,
        explains: absent.iter().map(|it| Cause::Hang(it.id)).collect(),
    }
}
