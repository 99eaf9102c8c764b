//! The words for a job that has stopped. None quotes a stack, since they go into metrics and Events.

use ncclscope_model::Place;
use ncclscope_model::evidence::{Absence, Crash, Ending, HangCause, Order, PodEnding, Standstill, Waiters};
use ncclscope_model::words::{capitalized, count, ranks};

use super::call;

const EARLY: &str = "Check whether it ran out of data before the others.";
const STOPPED: &str = "Check whether its process is stopped, in a debugger or dumping core.";

/// What to do about a rank that the others wait for.
fn look_at_it(has_stacks: bool) -> &'static str {
    if has_stacks {
        "Its stack, in the finding's evidence, shows where it is stuck."
    } else {
        "Check its log, its GPU and its data loading."
    }
}

pub(super) fn hang(
    waiters: &Waiters,
    cause: &HangCause,
    at: Option<&Place>,
    has_stacks: bool,
) -> (String, String) {
    let rank = |place: &Place| capitalized(&place.rank_name());
    let waiter =
        waiters.waiter.iter().map(|waiter| format!(" {} is waiting.", rank(waiter))).collect::<String>();
    let (rest, remedy) = match cause {
        HangCause::Absent { why, others } => {
            let (what, remedy) = absence(*why, has_stacks);
            let missing = capitalized(&ranks(others.clone()));
            let more = match others.len() {
                0 => String::new(),
                _ if at.is_some_and(|it| it.rank.is_none()) => {
                    format!(" It is one of {}.", ranks(others.clone()))
                }
                1 => format!(" {missing} is missing too."),
                _ => format!(" {missing} are missing too."),
            };
            (format!(". {} {what}.{more}", at.map(rank).unwrap_or_default()), remedy)
        }
        HangCause::MostAbsent => (
            format!(", which most ranks were not seen to enter.{waiter}"),
            "Look for a call that only some ranks make. Any stacks are in the finding's evidence.",
        ),
        HangCause::OthersEnded { ranks } => {
            let others = if *ranks == 1 { "another has".into() } else { format!("{ranks} others have") };
            (
                format!(", and {others} ended or destroyed the communicator without finishing it.{waiter}"),
                "Look for a call that only some ranks make, and read the end of the others' logs.",
            )
        }
        HangCause::EndedTogether { ranks } => {
            let there = at.map(|place| format!(" on {}", place.node)).unwrap_or_default();
            (
                format!(". {ranks} ranks{there} ended too close together to tell which was first."),
                "Look for the earliest error in their logs.",
            )
        }
        HangCause::Mismatch { rank: odd, call: other, is_same_communicator } => {
            let elsewhere = if *is_same_communicator { "" } else { " of another communicator" };
            (
                format!(". {} called {}{elsewhere} instead.", rank(odd), call(other)),
                "Look for code that runs on some ranks only, or for sizes that differ between ranks.",
            )
        }
        HangCause::Unseen => (
            ". Which of the others are in it cannot be seen.".into(),
            "Look for a stack that differs from the rest, in the finding's evidence.",
        ),
        HangCause::AllEntered => (
            ". Every rank is in it, and it does not finish.".into(),
            "Check the GPUs and their NVLinks for errors (Xid), and that all ranks passed the same root and type.",
        ),
        HangCause::Deadlock { rank: other, call: its } => (
            format!(".{waiter} It needs {}, which itself waits in {}.", other.rank_name(), call(its)),
            "Look for ranks that make their calls in different orders, such as two that both send first.",
        ),
    };
    (format!("{} in {}{rest}", waits(waiters.ranks), call(&waiters.call)), remedy.into())
}

fn absence(why: Absence, has_stacks: bool) -> (String, &'static str) {
    match why {
        Absence::Ended(Ending::Vanished) => ("has exited".into(), ending(Ending::Vanished).1),
        Absence::Ended(Ending::Left) => ("has destroyed the communicator".into(), EARLY),
        Absence::Ended(how) => ending(how),
        Absence::Stopped => ("is stopped".into(), STOPPED),
        Absence::NeverEntered => ("never entered it".into(), look_at_it(has_stacks)),
    }
}

pub(super) fn standstill(why: Standstill, rank: &str, has_stacks: bool) -> (String, String) {
    let (rest, remedy) = match why {
        Standstill::AllOutside => (
            "Every rank is outside NCCL.".into(),
            "Check what the ranks share, such as their storage. Any stacks are in the finding's evidence.",
        ),
        Standstill::NoCalls => (
            "No rank calls NCCL. Whether their last calls have finished cannot be seen.".into(),
            "Compare their stacks, in the finding's evidence. If they wait for their GPUs, check those for errors (Xid).",
        ),
        Standstill::InGraphs { waiting, idle: 1 } => (
            format!("{} in a CUDA graph. {rank} runs nothing on its GPU.", waits(waiting)),
            look_at_it(has_stacks),
        ),
        Standstill::InGraphs { waiting, idle } => (
            format!("{} in a CUDA graph, while {idle} others run nothing on their GPUs.", waits(waiting)),
            "Look for a graph that only some ranks replay. Any stacks are in the finding's evidence.",
        ),
        Standstill::WaitingForPeers(ranks) => (
            format!("{} for peers before reaching NCCL, as when a communicator is made.", waits(ranks)),
            "Compare their stacks, in the finding's evidence, and check that all nodes can reach each other.",
        ),
        Standstill::Elsewhere(ranks) => (
            format!(
                "{} for peers before reaching NCCL, as when a communicator is made. {rank} never came.",
                waits(ranks)
            ),
            look_at_it(has_stacks),
        ),
        Standstill::Stopped => (format!("{rank} is stopped."), STOPPED),
        Standstill::LeftCommunicator => (
            format!("{rank} has destroyed a communicator that the others still have."),
            "Read its log for an error from NCCL.",
        ),
        Standstill::NeverJoined => {
            (format!("{rank} never joined a communicator that the others have made."), look_at_it(has_stacks))
        }
    };
    (format!("No operation finishes. {rest}"), remedy.into())
}

pub(super) fn crash(Crash { how, pod, order, followers }: &Crash, at: Option<&Place>) -> (String, String) {
    let rank = at.map(|place| capitalized(&place.rank_name())).unwrap_or_default();
    let (ended, mut remedy) = ending(*how);
    let mut message = match order {
        Order::First => format!("{rank} was the first to end: it {ended}."),
        Order::AfterOthers(ranks) => {
            format!("{rank} {ended}, after {} had finished.", count(*ranks, "other"))
        }
        Order::Together(ranks) => {
            remedy = "Look for the earliest error in their logs.";
            let there = at.map(|place| format!(" on {}", place.node)).unwrap_or_default();
            format!("{ranks} ranks{there} ended too close together to tell which was first. One {ended}.")
        }
        Order::FirstSeen(place) => {
            remedy = "Look for the earliest error in the logs of all nodes.";
            format!(
                "Of the ranks that could be seen, {} was the first to end: it {ended}.",
                place.rank_name()
            )
        }
        Order::AfterSilence(node) => {
            remedy = "Check whether that node is up.";
            format!("Ranks ended after {node} had fallen silent. The first {ended}.")
        }
    };
    if *followers > 0 {
        message += &format!(" {} followed.", count(*followers, "other"));
    }
    match pod {
        Some(PodEnding::OutOfMemory) => {
            message += " There was an out-of-memory kill (OOMKilled).";
            remedy = "Raise the job's memory limit, or have it use less of the host's memory.";
        }
        Some(PodEnding::Evicted(reason)) => {
            message += &format!(" The pod was evicted ({reason}).");
            remedy = "The Events of the pod and its Node say why.";
        }
        Some(PodEnding::Cancelled) => {
            message += " The pod was deleted, evicted or preempted.";
            remedy = "The pod's Events say by whom.";
        }
        Some(PodEnding::Failed(status @ 129..160)) => {
            message += &format!(" Its container or command was killed by {}.", signal((status - 128) as u8))
        }
        Some(PodEnding::Failed(status)) => message += &format!(" The container exited with status {status}."),
        None => {}
    }
    (message, remedy.into())
}

fn waits(ranks: usize) -> String {
    if ranks == 1 { "A rank waits".into() } else { format!("{ranks} ranks wait") }
}

/// What a rank did, and what to do about it.
fn ending(how: Ending) -> (String, &'static str) {
    const KILLED: &str = "Read the end of its log, and check for an out-of-memory kill.";
    match how {
        Ending::Vanished => ("gave no exit status".into(), KILLED),
        Ending::Killed(9) => ("was killed by SIGKILL".into(), KILLED),
        Ending::Killed(number) => (format!("was killed by {}", signal(number)), "Read the end of its log."),
        Ending::Failed(status) => (format!("exited with status {status}"), "Read the end of its log."),
        Ending::Finished => ("exited with status 0".into(), EARLY),
        Ending::Left => ("destroyed or aborted its communicators".into(), "Read the end of its log."),
    }
}

fn signal(number: u8) -> String {
    let names = [
        (1, "HUP"),
        (2, "INT"),
        (3, "QUIT"),
        (4, "ILL"),
        (6, "ABRT"),
        (7, "BUS"),
        (8, "FPE"),
        (9, "KILL"),
        (11, "SEGV"),
        (13, "PIPE"),
        (15, "TERM"),
    ];
    names.iter().find(|it| it.0 == number).map_or(format!("signal {number}"), |it| format!("SIG{}", it.1))
}
