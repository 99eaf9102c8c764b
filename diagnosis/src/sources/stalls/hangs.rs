//! The rank that the others wait for. A rank that is itself waiting, in whatever communicator, is a
//! victim; so the cause is a rank that is waited for and waits for nobody. If there is none, ranks disagree.

use std::collections::BTreeMap;

use ncclscope_model::Location;
use ncclscope_model::evidence::{Fault, HangCause, Symptom, Waiters};
use ncclscope_protocol::Function;
use ncclscope_protocol::observation::{CommId, Member, Progress, Wait, is_later};
use rustc_hash::FxHashMap;

use super::absence::{self, Missing};
use super::{JobProgress, Stop, call, replays};
use crate::Nanos;
use crate::roster::{Communicator, MemberState, RankId};

const MAX_DEADLOCKS_TRIED: usize = 8;
/// Comparing queues takes the square of their number.
const MAX_QUEUES: usize = 2048;

/// The ranks that wait in one operation.
pub(super) struct Queue<'a> {
    pub(super) wait: &'a Wait,
    ranks: usize,
    pub(super) since: Nanos,
    lasted: Nanos,
}

impl Queue<'_> {
    pub(super) fn hang(&self, scene: &JobProgress, location: Location, cause: HangCause) -> Fault {
        let waiter = scene.roster.member(self.wait.member).and_then(|id| scene.roster.rank(id));
        let waiters =
            Waiters { call: call(self.wait), ranks: self.ranks, waiter: waiter.map(|it| it.place.clone()) };
        Fault::new(Symptom::Hang { waiters, cause }, location, scene.job.time(self.since))
    }
}

pub(super) fn find(scene: &JobProgress, any_is_silent: bool) -> Option<Stop> {
    let waiting: FxHashMap<RankId, (&Wait, Nanos)> =
        scene.waits.iter().map(|&(rank, wait, age)| (rank, (wait, age))).collect();
    let queues = queues(scene);
    let mut absent = BTreeMap::<RankId, (Missing, &Queue)>::new();
    let mut longest = FxHashMap::<CommId, usize>::default();
    for queue in &queues {
        let Some(communicator) = scene.roster.communicator(queue.wait.member.communicator) else { continue };
        // A rank that is stuck is missing from the longest queue too. One that is not may never have had this call.
        let id = queue.wait.member.communicator;
        if !queue.wait.function.is_point_to_point() && queue.ranks < *longest.entry(id).or_insert(queue.ranks)
        {
            continue;
        }
        let awaited =
            awaited(queue.wait, communicator).filter(|(_, state)| !waiting.contains_key(&state.rank));
        for (member, state) in awaited {
            if let Some(absence) = absence(scene, queue, communicator, member, state) {
                absent.entry(state.rank).or_insert((absence, queue));
            }
        }
    }
    // A victim can go before the others, as when its watchdog comes first. It is the cause only if nobody else
    // is, and they have waited for it in turn.
    let waited_until = |rank: &RankId, why: Missing| {
        scene.victims.get(rank).filter(|_| why != Missing::NeverEntered).map(|&(_, at)| at)
    };
    let are_all_victims = absent.iter().all(|(rank, &(why, _))| waited_until(rank, why).is_some());
    absent.retain(|rank, &mut (why, _)| {
        waited_until(rank, why).is_none_or(|at| are_all_victims && scene.now - at >= scene.stall_after)
    });
    // Ranks in one operation of two sizes are at fault whoever else is missing. Ranks in two operations may
    // only be held up at different points of one order, unless nobody is missing, or so many that they cannot be the cause.
    let has_suspect = !absent.is_empty() && absent.len() <= scene.waits.len();
    let first = |conflict: &dyn Fn(&Wait, &Wait) -> bool| {
        queues.iter().take(MAX_QUEUES).find_map(|it| mismatch(it, &queues, scene, conflict))
    };
    let mismatched = first(&differ_in_size).or_else(|| {
        let is_nobody_missing = !has_suspect && !any_is_silent;
        first(&|a, b| a.function != b.function && (is_nobody_missing || are_out_of_order(scene, a, b)))
    });
    let queue = absent.values().next().map_or(queues.first(), |&(_, queue)| Some(queue))?;
    let stop = |faults, idle| Stop {
        faults,
        idle,
        call: Some((queue.wait.function, queue.wait.bytes)),
        lasted: queue.lasted,
    };
    if mismatched.is_some() || (absent.is_empty() && !any_is_silent) {
        let tried = || queues.iter().take(MAX_DEADLOCKS_TRIED);
        let fault = mismatched
            .or_else(|| tried().find_map(|queue| deadlock(scene, queue, &waiting)))
            .or_else(|| tried().find_map(|queue| nobody_is_missing(scene, queue, &waiting)));
        let Some(fault) = fault else {
            let unseen = unseen_members(scene, queue, &waiting)?;
            return Some(stop(vec![queue.hang(scene, Location::Job, HangCause::Unseen)], unseen));
        };
        return Some(stop(vec![fault], Vec::new()));
    }
    let are_idle = absent.values().all(|&(why, _)| why == Missing::NeverEntered);
    let idle = absent.keys().copied().filter(|_| are_idle).collect();
    Some(stop(absence::faults(scene, absent), idle)).filter(|stop| !stop.faults.is_empty())
}

/// Those that have lasted, the longest queue first.
fn queues<'a>(scene: &JobProgress<'a>) -> Vec<Queue<'a>> {
    let mut queues = BTreeMap::<(CommId, Function, u32, u64, &[u32]), Queue>::new();
    let mut has_lost_a_member = FxHashMap::<CommId, bool>::default();
    for &(_, wait, lasted) in &scene.waits {
        // A revoke leaves its operations open too. With every member still there, no crash stopped the proxy.
        let id = wait.member.communicator;
        if scene.roster.state_of(wait.member).is_some_and(|state| state.proxy_stopped_at.is_some()) {
            let mut members = scene.roster.communicator(id).into_iter().flat_map(|it| it.members.values());
            let look = || members.any(|&state| scene.roster.ended_at(state).is_some());
            if !*has_lost_a_member.entry(id).or_insert_with(look) {
                continue;
            }
        }
        let (sequence, bytes) =
            if wait.function.is_point_to_point() { (0, 0) } else { (wait.sequence, wait.bytes) };
        let key = (wait.member.communicator, wait.function, sequence, bytes, &wait.peers[..]);
        let queue = queues.entry(key).or_insert(Queue { wait, ranks: 0, since: wait.since, lasted });
        (queue.ranks, queue.since, queue.lasted) =
            (queue.ranks + 1, queue.since.min(wait.since), queue.lasted.max(lasted));
    }
    let mut queues: Vec<_> = queues.into_values().filter(|queue| queue.lasted >= scene.stall_after).collect();
    queues.sort_by_key(|queue| std::cmp::Reverse(queue.ranks));
    queues
}

/// The members that an operation needs.
fn awaited<'a>(
    wait: &'a Wait,
    communicator: &'a Communicator,
) -> impl Iterator<Item = (Member, MemberState)> + 'a {
    let everyone = communicator.members.keys().take(if wait.peers.is_empty() { usize::MAX } else { 0 });
    let members = everyone.chain(&wait.peers);
    members.filter_map(|&rank| Some((Member { rank, ..wait.member }, *communicator.members.get(&rank)?)))
}

/// Why a member that is not waiting holds the queue up; `None` if it does not, or if we cannot see.
fn absence(
    scene: &JobProgress,
    queue: &Queue,
    communicator: &Communicator,
    member: Member,
    state: MemberState,
) -> Option<Missing> {
    if let Some(at) = scene.roster.ended_at(state) {
        let how = scene.roster.rank(state.rank)?.ending();
        return Some(Missing::Ended { at, how });
    }
    let (progress, wait) = (scene.progress.get(&state.rank)?, queue.wait);
    if progress.stopped_since.is_some() {
        return Some(Missing::Stopped);
    }
    let is_idle = progress.last_active.is_none_or(|at| scene.now - at >= scene.stall_after / 2);
    // Its host may only be waiting for an earlier operation, which another rank's GPU holds up.
    let waits_unseen = scene.lacks_kernels && replays::waits_for_its_gpu(scene, state.rank, queue.since);
    if waits_unseen || scene.calls.exchanging.contains(&state.rank) {
        return None;
    }
    if scene.calls.has(wait) {
        return (is_idle && scene.calls.behind.contains(&member)).then_some(Missing::NeverEntered);
    }
    let is_the_last = queue.ranks + 1 == communicator.ranks as usize;
    // Without kernel events, enqueueing counts as entering. But a rank that alone has done nothing since the others
    // entered has a kernel that never started.
    let has_done_nothing = progress.last_active.is_none_or(|at| at < queue.since);
    let has_only_enqueued = scene.lacks_kernels && !progress.sees_kernels && is_the_last && has_done_nothing;
    let has_entered = !has_only_enqueued && has_entered(progress, member, wait);
    // Without kernel events only ranks with something to send are seen to enter. So it takes all the rest waiting,
    // or that the rank was seen in the operation before this one.
    let would_be_seen =
        if wait.is_on_host { !wait.function.is_point_to_point() } else { progress.sees_kernels }
            || !wait.peers.is_empty()
            || is_the_last
            || (scene.lacks_kernels
                && latest_entered(progress, member, wait) == Some(wait.sequence.wrapping_sub(1)));
    (is_idle && !has_entered && would_be_seen).then_some(Missing::NeverEntered)
}

/// A size of nothing is one whose record was lost.
fn differ_in_size(a: &Wait, b: &Wait) -> bool {
    (a.function, a.sequence) == (b.function, b.sequence) && a.bytes != b.bytes && a.bytes.min(b.bytes) > 0
}

/// Whether neither rank has been in the other's operation, so that they cannot have made their calls in one order.
fn are_out_of_order(scene: &JobProgress, a: &Wait, b: &Wait) -> bool {
    [(a, b), (b, a)].into_iter().all(|(own, other)| {
        let progress = scene.roster.member(own.member).and_then(|rank| scene.progress.get(&rank));
        progress.is_some_and(|it| it.sees_kernels && !has_entered(it, own.member, other))
    })
}

fn has_entered(progress: &Progress, member: Member, wait: &Wait) -> bool {
    latest_entered(progress, member, wait).is_some_and(|latest| !is_later(wait.sequence, latest))
}

/// The member's latest operation of the same function.
fn latest_entered(progress: &Progress, member: Member, wait: &Wait) -> Option<u32> {
    let entered =
        progress.entered.iter().find(|&&(of, function, _)| (of, function) == (member, wait.function));
    entered.map(|&(_, _, latest)| latest)
}

/// A queue in the same communicator that is no longer, for a call in conflict with this one.
fn mismatch(
    queue: &Queue,
    queues: &[Queue],
    scene: &JobProgress,
    conflict: &dyn Fn(&Wait, &Wait) -> bool,
) -> Option<Fault> {
    let wait = queue.wait;
    let differs = |odd: &&Queue| {
        let are_collectives = !odd.wait.function.is_point_to_point() && !wait.function.is_point_to_point();
        odd.wait.member.communicator == wait.member.communicator
            && are_collectives
            && !scene.calls.has(odd.wait)
            && !scene.calls.has(wait)
            && odd.ranks <= queue.ranks
            && conflict(odd.wait, wait)
    };
    let odd = queues.iter().take(MAX_QUEUES).rfind(differs)?;
    let fault = odd_one_out(scene, queue, scene.roster.member(odd.wait.member)?, odd.wait)?;
    // Of two sides that are as large, neither is the odd one.
    Some(if odd.ranks == queue.ranks { Fault { location: Location::Job, ..fault } } else { fault })
}

/// Every member waits, and a few of them in something else: a deadlock that those few began.
fn deadlock(
    scene: &JobProgress,
    queue: &Queue,
    waiting: &FxHashMap<RankId, (&Wait, Nanos)>,
) -> Option<Fault> {
    let communicator = scene.roster.communicator(queue.wait.member.communicator)?;
    if queue.wait.function.is_point_to_point() || queue.ranks * 2 < communicator.ranks as usize {
        return None;
    }
    let identity = |wait: &Wait| (wait.member.communicator, wait.function, wait.sequence, wait.bytes);
    let in_queue = scene.waits.iter().filter(|(_, wait, _)| identity(wait) == identity(queue.wait));
    let in_queue: rustc_hash::FxHashSet<_> = in_queue.map(|&(rank, ..)| rank).collect();
    let mut odd = Vec::new();
    for rank in awaited(queue.wait, communicator).map(|(_, it)| it.rank).filter(|it| !in_queue.contains(it)) {
        let &(wait, lasted) = waiting.get(&rank)?;
        // A long operation elsewhere that is still moving data is no deadlock.
        let is_quiet = scene
            .progress
            .get(&rank)?
            .ends
            .iter()
            .all(|end| scene.now - end.quiet_since >= scene.stall_after / 2);
        odd.push((is_quiet && lasted >= scene.stall_after).then_some((rank, wait))?);
    }
    let (id, wait) = odd.into_iter().min_by_key(|&(rank, _)| rank)?;
    let (fault, is_tie) =
        (odd_one_out(scene, queue, id, wait)?, queue.ranks * 2 == communicator.ranks as usize);
    Some(if is_tie { Fault { location: Location::Job, ..fault } } else { fault })
}

/// The members that may or may not be in the operation, if nothing moves and kernel events would have told.
fn unseen_members(
    scene: &JobProgress,
    queue: &Queue,
    waiting: &FxHashMap<RankId, (&Wait, Nanos)>,
) -> Option<Vec<RankId>> {
    let communicator = scene.roster.communicator(queue.wait.member.communicator)?;
    let members = awaited(queue.wait, communicator).map(|(_, state)| state.rank);
    let unseen = Vec::from_iter(members.filter(|rank| !waiting.contains_key(rank)));
    let stands_still = is_quiet(scene, queue) && scene.now - scene.job.advanced_at >= scene.stall_after / 2;
    let is_blind = |rank| scene.progress.get(rank).is_some_and(|it| !it.sees_kernels);
    ((scene.lacks_kernels || unseen.iter().any(is_blind)) && stands_still && !unseen.is_empty())
        .then_some(unseen)
}

fn is_quiet(scene: &JobProgress, queue: &Queue) -> bool {
    scene.progress.values().flat_map(|progress| &progress.ends).all(|end| {
        end.connection.communicator != queue.wait.member.communicator
            || scene.now - end.quiet_since >= scene.stall_after / 2
    })
}

/// Every rank that the queue needs waits too, and no data moves.
fn nobody_is_missing(
    scene: &JobProgress,
    queue: &Queue,
    waiting: &FxHashMap<RankId, (&Wait, Nanos)>,
) -> Option<Fault> {
    let communicator = scene.roster.communicator(queue.wait.member.communicator)?;
    if !is_quiet(scene, queue) || communicator.members.len() < communicator.ranks as usize {
        return None;
    }
    let wait_of = |(_, state): (Member, MemberState)| {
        let &(wait, lasted) =
            waiting.get(&state.rank).filter(|_| scene.progress.contains_key(&state.rank))?;
        (lasted >= scene.stall_after / 2).then_some((state.rank, wait))
    };
    let needed: Vec<_> = awaited(queue.wait, communicator).map(wait_of).collect::<Option<_>>()?;
    if queue.ranks == communicator.ranks as usize {
        return Some(queue.hang(scene, Location::Job, HangCause::AllEntered));
    }
    let own = (queue.wait.member.communicator, call(queue.wait), queue.wait.peers.clone());
    let is_elsewhere = |wait: &Wait| (wait.member.communicator, call(wait), wait.peers.clone()) != own;
    let (id, wait) = needed.into_iter().filter(|(_, wait)| is_elsewhere(wait)).min_by_key(|&(id, _)| id)?;
    let cause = HangCause::Deadlock { rank: scene.roster.rank(id)?.place.clone(), call: call(wait) };
    Some(queue.hang(scene, Location::Job, cause))
}

fn odd_one_out(scene: &JobProgress, queue: &Queue, id: RankId, wait: &Wait) -> Option<Fault> {
    let rank = scene.roster.rank(id)?.place.clone();
    let is_same_communicator = wait.member.communicator == queue.wait.member.communicator;
    let location = Location::At(rank.clone());
    Some(queue.hang(scene, location, HangCause::Mismatch { rank, call: call(wait), is_same_communicator }))
}
