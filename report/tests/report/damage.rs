//! A damaged file is refused, or else gives a page and a comparison. It never gives a panic.

use ncclscope_report::{Reading, Report};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use crate::{WITH_TIMELINE, at, built, first_release, second};

/// Runs `damage` on samples, and returns how many of the results could still be read.
fn survivors<T: std::fmt::Debug>(harm: impl Strategy<Value = T>, damage: impl Fn(&str, T) -> Vec<u8>) -> u32 {
    let mut troubled = first_release();
    troubled.findings.iter_mut().for_each(|finding| (finding.since, finding.until) = (at(2), Some(at(4))));
    let troubled = built(troubled, 6, |timeline_builder, i| {
        timeline_builder.note_operations(&second(i), 1.0);
        timeline_builder.note(&second(i), Reading::step(0.25));
    });
    let samples = [WITH_TIMELINE.to_owned(), troubled.to_json()];
    let config =
        Config { cases: 600, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() };
    let read = std::cell::Cell::new(0);
    let outcome = TestRunner::new(config).run(&(0..samples.len(), harm), |(sample, harm)| {
        let Ok(mut report) = Report::from_json(&damage(&samples[sample], harm)) else { return Ok(()) };
        read.update(|count| count + 1);
        prop_assert_eq!(Report::from_json(report.to_json().as_bytes())?.verdict(), report.verdict());
        let sound = Report::from_json(samples[sample].as_bytes())?;
        prop_assert!(!sound.against(&report, "it").to_string().contains('\x1b'));
        report.comparison = Some(report.against(&sound, "it"));
        prop_assert_eq!(report.to_html().matches("</script>").count(), 2);
        Ok(())
    });
    outcome.unwrap();
    read.get()
}

fn leaves(value: &mut Value) -> Vec<&mut Value> {
    match value {
        Value::Array(items) => items.iter_mut().flat_map(leaves).collect(),
        Value::Object(fields) => fields.values_mut().flat_map(leaves).collect(),
        leaf => vec![leaf],
    }
}

#[test]
fn values_may_be_anything_of_their_type() {
    let numbers =
        vec![json!(0), json!(1), json!(-1), json!(u32::MAX), json!(u64::MAX), json!(1e-300), json!(1e300)];
    let texts =
        vec!["", "</script>", "\x1b[2J", "Check . Check", "0001-01-01T00:00:00Z", "9999-01-01T00:00:00Z"];
    let changes = prop::collection::vec((any::<Index>(), select(numbers), select(texts)), 1..4);
    let read = survivors(changes, |sample, changes| {
        let mut report: Value = serde_json::from_str(sample).unwrap();
        let mut leaves = leaves(&mut report);
        for (which, number, text) in changes {
            let leaf = &mut **which.get_mut(&mut leaves);
            *leaf = if leaf.is_string() { text.into() } else { number };
        }
        report.to_string().into_bytes()
    });
    assert!(read > 150, "only {read} were read");
}

#[test]
fn bytes_may_be_changed_or_lost() {
    let read = survivors((any::<Index>(), 0..3_usize, any::<Option<u8>>()), |sample, (from, lost, put)| {
        let (mut bytes, from) = (sample.as_bytes().to_vec(), from.index(sample.len() - 2));
        bytes.splice(from..from + lost, put);
        bytes
    });
    assert!((50..550).contains(&read), "{read} were read");
}
