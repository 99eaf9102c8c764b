//! Jobs that are easy to get wrong. They are stored whole, so that a change to the generator cannot alter them.

use ncclscope_diagnosis::Settings;
use ncclscope_sim::judge::Outcome;
use ncclscope_sim::{Case, impatient};
use serde::Deserialize;

#[derive(Deserialize)]
struct Stored {
    name: String,
    expected: Expected,
    is_impatient: bool,
    case: Case,
}

#[derive(Deserialize, PartialEq)]
enum Expected {
    NoAlarm,
    Named,
    NoVictimBlamed,
}

fn cases(expected: Expected) -> Vec<(String, Case)> {
    let stored = include_str!("hard-cases.jsonl").lines().map(|line| serde_json::from_str(line).unwrap());
    let named = |Stored { name, is_impatient, case, .. }| {
        (name, Case { settings: if is_impatient { impatient() } else { Settings::default() }, ..case })
    };
    let cases: Vec<_> = stored.filter(|it: &Stored| it.expected == expected).map(named).collect();
    assert!(!cases.is_empty());
    cases
}

fn assert_each(expected: Expected, is_right: fn(Outcome) -> bool) {
    let verdicts = cases(expected).into_iter().map(|(name, case)| (name, case.play().verdicts));
    let wrong: Vec<_> = verdicts.filter(|(_, all)| !all.iter().all(|it| is_right(it.outcome))).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn look_alikes_raise_no_alarm() {
    assert_each(Expected::NoAlarm, |_| false);
}

#[test]
fn mild_faults_are_named() {
    assert_each(Expected::Named, |outcome| outcome == Outcome::Named);
}

#[test]
fn victims_are_not_blamed() {
    assert_each(Expected::NoVictimBlamed, |outcome| outcome < Outcome::WrongPlace);
}

#[test]
fn links_into_a_stragglers_buffer_are_not_shown_as_slow() {
    let mut cases = cases(Expected::NoVictimBlamed).into_iter();
    let (_, case) = cases.find(|(name, _)| name.contains("also fills a straggler's buffer")).unwrap();
    let snapshot = case.play().collector.diagnosis.snapshot();
    // Two links share each NIC of 25 Gbit/s.
    let rates = Vec::from_iter(snapshot.details.links.listed.iter().filter_map(|link| link.bits_per_second));
    assert!(rates.len() == 6 && rates.iter().all(|&rate| rate > 10_000_000_000), "{rates:?}");
}
