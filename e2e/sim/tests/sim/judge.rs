//! The judge lets nothing pass that would send someone to the wrong place.

use ncclscope_model::{Finding, FindingKind};
use ncclscope_sim::SECOND;
use ncclscope_sim::collect::timestamp;
use ncclscope_sim::judge::Outcome::{self, FalseAlarm, Inexact, Missed, Named, NotFelt, WrongPlace};
use ncclscope_sim::judge::{Cause, ExpectedPlace, Truth, judge};
use serde_json::json;

fn slow_link() -> Truth {
    let spot = |node: &str| ExpectedPlace { node: node.into(), rank: None };
    Truth {
        cause: Cause::SlowLink(spot("a"), spot("b")),
        from: 5 * SECOND,
        until: None,
        figure: None,
        is_felt: true,
    }
}

fn finding(from: &str, to: &str, second: i64) -> Finding {
    let at = timestamp(second * SECOND);
    let finding = json!({
        "id": "", "kind": "SlowLink", "from": {"node": from}, "to": {"node": to},
        "message": "", "since": at, "detectedAt": at,
    });
    serde_json::from_value(finding).unwrap()
}

fn outcomes(truth: Truth, findings: &[Finding]) -> Vec<Outcome> {
    judge(&[truth], findings).iter().map(|verdict| verdict.outcome).collect()
}

#[test]
fn only_one_finding_of_the_right_kind_place_and_time_names_a_fault() {
    let right = || finding("a", "b", 8);
    for (findings, expected) in [
        (vec![right()], vec![Named]),
        (vec![], vec![Missed]),
        (vec![finding("b", "a", 8)], vec![WrongPlace]),
        (vec![right(), finding("b", "c", 9)], vec![WrongPlace]),
        (vec![right(), right()], vec![Inexact]),
        (vec![Finding { kind: FindingKind::StalledLink, ..right() }], vec![Inexact]),
        (vec![Finding { until: Some(timestamp(9 * SECOND)), ..right() }], vec![Inexact]),
        (vec![finding("a", "b", 4)], vec![Missed, FalseAlarm]),
    ] {
        assert_eq!(outcomes(slow_link(), &findings), expected, "{findings:?}");
    }
}

#[test]
fn a_finding_must_clear_when_its_fault_ends() {
    let recovers = || Truth { until: Some(20 * SECOND), ..slow_link() };
    let cleared = |second: i64| Finding { until: Some(timestamp(second * SECOND)), ..finding("a", "b", 8) };
    assert_eq!(outcomes(recovers(), &[cleared(21)]), [Named]);
    assert_eq!(outcomes(recovers(), &[cleared(10)]), [Inexact]);
    assert_eq!(outcomes(recovers(), &[finding("a", "b", 8)]), [Inexact]);
}

#[test]
fn a_fault_that_was_not_felt_no_journal_reasons_no_other_finding() {
    let unfelt = || Truth { is_felt: false, ..slow_link() };
    assert_eq!(outcomes(unfelt(), &[]), [NotFelt]);
    assert_eq!(outcomes(unfelt(), &[finding("b", "c", 8)]), [WrongPlace]);
}
