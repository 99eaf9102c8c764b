//! How small a fault can be and still be found.

use ncclscope_diagnosis::Settings;
use ncclscope_sim::Case;
use ncclscope_sim::judge::{Outcome, Verdict};
use ncclscope_sim::scenario::{Course, Defect, Fault};

/// Larger jobs would take most of the time, and be too few to tell anything.
const MAX_RANKS: usize = 32;

/// Each kind with the percentages that it is tried at, the largest first.
const KINDS: [(&str, [u8; 7]); 3] = [
    ("slow link", [50, 30, 25, 22, 20, 15, 10]),
    ("slow NIC", [50, 30, 25, 22, 20, 15, 10]),
    ("straggler", [25, 15, 10, 8, 6, 5, 3]),
];

pub(crate) fn print(jobs: usize, settings: &Settings) {
    println!("Jobs out of {jobs} in which it is named, by the share of the rate lost or of a step added:");
    for (kind, percents) in KINDS {
        let is_of_kind = |case: &Case| match case.scenario.faults[..] {
            [Fault { defect, from: 1.., course: Course::Lasts }] => defect.name() == kind,
            _ => false,
        };
        let cases: Vec<_> = (0..)
            .map(|seed| Case::faulty(seed, settings))
            .filter(|case| is_of_kind(case) && case.scenario.cluster.ranks() <= MAX_RANKS)
            .filter(|case| play(case, percents[0]).outcome != Outcome::NotFelt)
            .take(jobs)
            .collect();
        let found = percents.map(|percent| {
            let found = cases.iter().filter(|case| play(case, percent).detected_after.is_some()).count();
            format!("{percent:3}%: {found:3}")
        });
        println!("{kind:10} {}", found.join("  "));
    }
}

fn play(case: &Case, percent: u8) -> Verdict {
    let (mut case, share) = (case.clone(), f64::from(percent) / 100.0);
    match &mut case.scenario.faults[0].defect {
        Defect::SlowLink { left, .. } | Defect::SlowNic { left, .. } => *left = 1.0 - share,
        Defect::Straggler { by, .. } => *by = share,
        other => unreachable!("{other:?} is not among the kinds"),
    }
    case.play().verdicts.swap_remove(0)
}
