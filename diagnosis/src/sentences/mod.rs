//! The one place where a fault is put into words: what is wrong, and what to do.

mod causes;
mod fabric;
mod nics;
mod stops;

use ncclscope_model::evidence::{
    Basis, Call, Delay, Direction, Fact, Fault, LinkDoubt, Shortfall, Side, StallCourse, Symptom,
};
use ncclscope_model::words::{self, capitalized, count, rate, time};
use ncclscope_model::{Finding, Location};

const FLAPPING: &str = " It is flapping: it has come ";

const CUT_LINK: &str = "Check the cable, the ports and any firewall between them.";
const SLOW_LINK: &str =
    "Check the cable, transceivers and switch ports between them, and whether other traffic shares the path.";
const FLAPPING_LINK: &str = "Check the ports at both ends for errors and times down, and then reseat or replace the cable and its transceivers.";
const SLOW_PORT: &str = "Check its NIC, the NIC's PCIe link, its cable and its switch port.";
const SLOW_GROUP: &str = "Check what they have in common (switches, congestion, GPUDirect and NCCL's settings) before any one cable.";
const LATE: &str =
    "Check its GPU's clocks and temperature, its CPU and data loading, and whether it is given more work.";
const LATE_BY_ITS_STACKS: &str =
    "Its GPU and host show no fault. Its stacks, in the finding's evidence, show what it does with the time.";

/// The message, and the remedy.
pub(crate) fn of(fault: &Fault) -> (String, String) {
    let at = fault.location.at().cloned().unwrap_or_default();
    let (port, rank) = (at.port_name(), capitalized(&at.rank_name()));
    let link = fault.location.ends().map(|(from, to)| format!("{} to {}", from.port_name(), to.port_name()));
    let link = link.unwrap_or_default();
    let has_stacks = fault.facts.contains(&Fact::HasStacks);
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
            let (carried, doubt) = (carried(shortfall), String::from_iter(doubt));
            (format!("{link} carries {carried}.{direction}{doubt}"), SLOW_LINK.into())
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
            let example = example(shortfall);
            (format!("{port} {verb} {carried}, with {partners}.{example}{clue}"), SLOW_PORT.into())
        }
        Symptom::DegradedNic { shortfall, limit, is_used } => {
            nics::degraded(&port, shortfall, *limit, *is_used)
        }
        Symptom::SlowGroup { shortfall, links } => {
            let (name, carried) = (fault.location.shared().unwrap_or_default(), carried(shortfall));
            let message = match links {
                1 => format!("{link} carries {carried}."),
                _ => {
                    format!("{links} links that share {name} are slow together; the worst carries {carried}.")
                }
            };
            let is_given = matches!(shortfall.reference, Some((_, Basis::Declared | Basis::Expected)));
            let doubt = if is_given { " Check the expected rate too." } else { "" };
            (message + &example(shortfall), format!("{SLOW_GROUP}{doubt}"))
        }
        Symptom::SlowInsideNode { shortfall } => (
            format!("{port} carries {}, among its own GPUs.{}", carried(shortfall), example(shortfall)),
            "Check its NVLinks and PCIe links.".into(),
        ),
        Symptom::Stalled { hub, course } => {
            let (mut message, mut remedy, verb) = match course {
                StallCourse::Recurs(flaps) => {
                    let (length, every, percent) =
                        (time(flaps.seconds), time(flaps.every_seconds), 100.0 * flaps.share());
                    let message = format!(
                        "Nothing arrives from {link} for {length} in every {every}, although both ends are ready. That is \
                         {percent:.0}% of the time."
                    );
                    (message, FLAPPING_LINK.to_owned(), "flap")
                }
                _ => (
                    format!("Nothing has arrived from {link} although both ends are ready."),
                    CUT_LINK.into(),
                    "are stalled",
                ),
            };
            if let Some((hub, links)) = hub {
                message += &format!(" In all, {links} links of {} {verb}.", hub.port_name());
                remedy += &format!(" Start at {}.", hub.port_name());
            }
            (
                message
                    + if *course == StallCourse::WasFatal { " The job died while it waited." } else { "" },
                remedy,
            )
        }
        Symptom::Late { seconds, step_seconds } => {
            let (late, step) = (time(*seconds), time(*step_seconds));
            let message = format!(
                "{rank} is {late} late in each step of {step}. The time goes outside NCCL, not on its links."
            );
            (message, if has_stacks { LATE_BY_ITS_STACKS } else { LATE }.into())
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
        Symptom::Hang { waiters, cause } => stops::hang(waiters, cause, fault.location.at(), has_stacks),
        Symptom::Standstill(why) => stops::standstill(*why, &rank, has_stacks),
        Symptom::Crash(crash) => stops::crash(crash, fault.location.at()),
        Symptom::Slowdown { usual_seconds, seconds, delay } => {
            let ((place, remedy), now, usual) = (slowdown(delay), time(*seconds), time(*usual_seconds));
            (format!("A training step takes {now} instead of {usual}. {place}"), remedy.into())
        }
        Symptom::NotReceiving => (
            format!("{rank} does not take data that its NIC has received."),
            "Check whether its process is stopped or its NCCL thread is blocked.".into(),
        ),
    };
    let (of_nics, others): (Vec<_>, Vec<_>) =
        fault.facts.iter().partition(|it| matches!(it, Fact::Damage { .. } | Fact::Congestion { .. }));
    message
        .extend(of_nics.into_iter().filter_map(|it| fact(it, &fault.location)).chain([nics::verdict(fault)]));
    message.extend(others.into_iter().filter_map(|it| fact(it, &fault.location)));
    let remedy = nics::remedy(fault).unwrap_or(remedy);
    // A cause that is known replaces the list of things to check. A Node's may have no bearing on its network.
    let cause =
        fault.facts.iter().find_map(|it| if let Fact::Cause(cause) = it { Some(cause) } else { None });
    let cause = cause.filter(|_| !fault.symptom.kind().blames_network());
    (message, cause.map_or(fabric::start(fault) + &remedy, |it| causes::remedy(it).into()))
}

fn slowdown(delay: &Delay) -> (String, &'static str) {
    match delay {
        Delay::OutsideNccl => (
            "The time goes outside NCCL, on most ranks alike.".into(),
            "Check what the ranks share, such as the storage that their data comes from. Any stacks are in the finding's evidence.",
        ),
        Delay::SomeRanks(ranks) => (
            format!("The time goes outside NCCL on {}, and the others wait.", words::ranks(ranks.clone())),
            "Check how the work is divided, as among a pipeline's stages.",
        ),
        Delay::InTurn => (
            "Ranks are late in turn, and the others wait for each.".into(),
            "Collect garbage on all ranks in the same step, and even out the sizes of their batches.",
        ),
        Delay::Operation(name) => (
            format!("The time goes into {name}, though no link was found to be slow."),
            "Check for congestion from other jobs, and probe the nodes' links.",
        ),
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

fn fact(fact: &Fact, location: &Location) -> Option<String> {
    match fact {
        Fact::Damage { node, nic, went_down } => Some(nics::damage(node, nic, *went_down)),
        Fact::Congestion { node, nic, is_sending } => Some(nics::congestion(node, nic, *is_sending)),
        Fact::Cause(cause) => Some(format!(" {}.", causes::message(cause))),
        Fact::Fabric(fact) => Some(fabric::message(fact, location)),
        Fact::HasStacks | Fact::OtherLinks(_) => None,
        Fact::WasFatal => Some(" The job died while it waited.".into()),
        Fact::StepTime { usual_seconds: usual, seconds } => {
            Some(format!(" While it lasts, a step takes {} instead of {}.", time(*seconds), time(*usual)))
        }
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
