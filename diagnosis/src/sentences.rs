//! The one place where a fault is put into words: what is wrong, and what to do.

use ncclscope_model::evidence::{
    Absence, Basis, Call, Direction, Ending, Fact, Fault, HangCause, LinkDoubt, Shortfall, Side, Symptom,
    Waiters,
};
use ncclscope_model::words::{capitalized, count, rate, time};
use ncclscope_model::{Finding, Place};

const FLAPPING: &str = " It is flapping: it has come ";

const CUT_LINK: &str = "Check the cable, the ports and any firewall between them.";
const SLOW_LINK: &str =
    "Check the cable, transceivers and switch ports between them, and whether other traffic shares the path.";
const SLOW_PORT: &str = "Check its NIC, the NIC's PCIe link, its cable and its switch port.";
const SLOW_GROUP: &str = "Check what they have in common (switches, congestion, GPUDirect and NCCL's settings) before any one cable.";
const LATE: &str =
    "Check its GPU's clocks and temperature, its CPU and data loading, and whether it is given more work.";

/// The message, and the remedy.
pub(crate) fn of(fault: &Fault) -> (String, String) {
    let at = fault.location.at().cloned().unwrap_or_default();
    let (port, rank) = (at.port_name(), capitalized(&at.rank_name()));
    let link = fault.location.ends().map(|(from, to)| format!("{} to {}", from.port_name(), to.port_name()));
    let link = link.unwrap_or_default();
    let (mut message, remedy) = match &fault.symptom {
        Symptom::SlowLink { shortfall: Shortfall { rate: Err(failure), .. }, .. } => {
            (failure.clone(), CUT_LINK.into())
        }
        Symptom::SlowLink { shortfall, direction, doubt } => {
            let direction = match direction {
                Direction::One => String::new(),
                Direction::Both(back) => format!(" The other direction is slow too, at {}.", rate(*back)),
                Direction::Unknown => " The test cannot tell which direction.".into(),
            };
            let doubt = doubt.iter().map(|doubt| match doubt {
                LinkDoubt::SeveralGpus => {
                    " Several GPUs took part, so it may be one GPU's NIC on either node.".into()
                }
                LinkDoubt::Untried(end) => {
                    format!(" {} has not run well with any partner, so it may be its NIC.", end.port_name())
                }
            });
            (
                format!("{link} carries {}.{direction}{}", carried(shortfall), String::from_iter(doubt)),
                SLOW_LINK.into(),
            )
        }
        Symptom::SlowPort { shortfall, side, partners, among, recurrences } => {
            let verb = match side {
                Side::Sending => "sends",
                Side::Receiving => "receives",
                Side::Either => "carries",
            };
            let clue = if among.len() > 1 {
                format!(" It is one of the GPUs {}, which ran together.", among.join(", "))
            } else if *recurrences > 1 {
                format!(" The GPU in this slot is slow on {recurrences} nodes, so they may share a cause.")
            } else {
                String::new()
            };
            let (carried, partners) = (carried(shortfall), count(*partners, "partner"));
            (
                format!("{port} {verb} {carried}, with {partners}.{}{clue}", example(shortfall)),
                SLOW_PORT.into(),
            )
        }
        Symptom::SlowGroup { shortfall, links } => {
            let (name, carried) = (fault.location.shared().unwrap_or_default(), carried(shortfall));
            let message =
                format!("{links} links that share {name} are slow together; the worst carries {carried}.");
            let is_given = matches!(shortfall.reference, Some((_, Basis::Declared | Basis::Expected)));
            let doubt = if is_given { " Check the expected rate too." } else { "" };
            (message + &example(shortfall), format!("{SLOW_GROUP}{doubt}"))
        }
        Symptom::SlowInsideNode { shortfall } => (
            format!("{port} carries {}, among its own GPUs.{}", carried(shortfall), example(shortfall)),
            "Check its NVLinks and PCIe links.".into(),
        ),
        Symptom::Stalled { hub, is_fatal } => {
            let mut message = format!("Nothing has arrived from {link} although both ends are ready.");
            let mut remedy = CUT_LINK.to_owned();
            if let Some((hub, links)) = hub {
                message += &format!(" In all, {links} links of {} are stalled.", hub.port_name());
                remedy += &format!(" Start at {}.", hub.port_name());
            }
            (message + if *is_fatal { " The job died while it waited." } else { "" }, remedy)
        }
        Symptom::Late { seconds, step_seconds } => {
            let (late, step) = (time(*seconds), time(*step_seconds));
            let message = format!(
                "{rank} is {late} late in each step of {step}. The time goes outside NCCL, not on its links."
            );
            (message, LATE.into())
        }
        Symptom::LateInOperation { seconds, operation, gpu } => {
            let (millis, pod) = (seconds * 1e3, at.pod.as_deref().unwrap_or_default());
            let message = format!(
                "By Inspector's metrics, the other ranks wait {millis:.0} ms or more in each {operation} for {gpu} of \
                 pod {pod} on {}.",
                at.node
            );
            (message, LATE.into())
        }
        Symptom::Hang { waiters, cause } => hang(waiters, cause, fault.location.at()),
        Symptom::NotReceiving => (
            format!("{rank} does not take data that its NIC has received."),
            "Check whether its process is stopped or its NCCL thread is blocked.".into(),
        ),
    };
    message.extend(fault.facts.iter().filter_map(fact));
    (message, remedy)
}

fn hang(waiters: &Waiters, cause: &HangCause, at: Option<&Place>) -> (String, String) {
    let rank = |place: &Place| capitalized(&place.rank_name());
    let waiter =
        waiters.waiter.iter().map(|waiter| format!(" {} is waiting.", rank(waiter))).collect::<String>();
    let (rest, remedy) = match cause {
        HangCause::Absent { why, others } => {
            let (what, remedy) = absence(*why);
            let more = if *others > 0 { format!(" {others} more are missing too.") } else { String::new() };
            (format!(". {} {what}.{more}", at.map(rank).unwrap_or_default()), remedy)
        }
        HangCause::MostAbsent => (
            format!(", which most ranks were not seen to enter.{waiter}"),
            "Take the stack of a rank that waits (py-spy dump), and look for a call that only some ranks make.",
        ),
        HangCause::OthersEnded { ranks } => {
            let others = if *ranks == 1 { "another has".into() } else { format!("{ranks} others have") };
            (
                format!(", and {others} ended or destroyed the communicator without finishing it.{waiter}"),
                "Take the stack of a rank that waits (py-spy dump), look for a call that only some ranks make, and \
                 read the end of the others' logs.",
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
    };
    let who =
        if waiters.ranks == 1 { "A rank waits".into() } else { format!("{} ranks wait", waiters.ranks) };
    (format!("{who} in {}{rest}", call(&waiters.call)), remedy.into())
}

fn absence(why: Absence) -> (String, &'static str) {
    const EARLY: &str = "Check whether it ran out of data before the others.";
    match why {
        Absence::Ended(Ending::Vanished) => {
            ("has exited".into(), "Read the end of its log, and check for an out-of-memory kill.")
        }
        Absence::Ended(Ending::Failed(status)) => {
            (format!("has exited with status {status}"), "Read the end of its log.")
        }
        Absence::Ended(Ending::Finished) => ("has exited with status 0".into(), EARLY),
        Absence::Ended(Ending::Left) => ("has destroyed the communicator".into(), EARLY),
        Absence::Stopped => {
            ("is not running".into(), "Check whether its process is stopped, in a debugger or dumping core.")
        }
        Absence::NeverEntered => {
            ("never entered it".into(), "Take its stack (py-spy dump), and check its GPU and data loading.")
        }
    }
}

/// As in "AllReduce #7 (1024 bytes)".
pub(crate) fn call(Call { function, sequence, bytes }: &Call) -> String {
    format!("{function}{} ({bytes} bytes)", sequence.map(|number| format!(" #{number}")).unwrap_or_default())
}

/// As in "958 Mbit/s, 50% of the 1.93 Gbit/s that it reached before".
fn carried(shortfall: &Shortfall) -> String {
    let Some((&measured, (expected, basis))) = shortfall.rate.as_ref().ok().zip(shortfall.reference) else {
        return "nothing".into();
    };
    let basis = match basis {
        Basis::OwnPast => "it reached before",
        Basis::ComparableLinks => "comparable links reach",
        Basis::ComparableNodes => "comparable nodes reach",
        Basis::OtherDirection => "the other direction reaches",
        Basis::Declared => "its declared rate should give",
        Basis::Expected => "is expected",
    };
    let test = shortfall.test.iter().filter(|test| !test.is_empty()).map(|test| format!(" in {test}"));
    let (percent, test) = (100.0 * shortfall.share(), String::from_iter(test));
    format!("{}, {percent:.0}% of the {} that {basis}{test}", rate(measured), rate(expected))
}

fn example(shortfall: &Shortfall) -> String {
    shortfall.rate.as_ref().err().map(|failure| format!(" For one, {failure}")).unwrap_or_default()
}

fn fact(fact: &Fact) -> Option<String> {
    match fact {
        Fact::Nic { node, name, is_down, negotiated_gigabits, times_down, errors } => {
            let facts = [
                is_down.then(|| "is down".to_owned()),
                negotiated_gigabits.map(|gigabits| format!("negotiated {gigabits} Gbit/s")),
                times_down.map(|times| format!("went down {times} times")),
                errors.map(|errors| format!("counts {errors} errors")),
            ];
            let facts = Vec::from_iter(facts.into_iter().flatten());
            (!facts.is_empty()).then(|| format!(" {name} on {node}: {}.", facts.join(", ")))
        }
        Fact::StepTime { usual_seconds, seconds } => Some(format!(
            " While it lasts, a step takes {} instead of {}.",
            time(*seconds),
            time(*usual_seconds)
        )),
    }
}

/// What a message ends with.
pub(crate) fn flapping(episodes: u32) -> String {
    if episodes > 1 { format!("{FLAPPING}{episodes} times.") } else { String::new() }
}

/// Records that were stored before findings had a remedy keep this count in the message alone.
pub(crate) fn stored_episodes(finding: &Finding) -> u32 {
    let count = finding.message.rsplit_once(FLAPPING).filter(|_| finding.remedy.is_empty());
    count.and_then(|(_, rest)| rest.split(' ').next()?.parse().ok()).unwrap_or(finding.episodes)
}
