//! Seeded damage to good input, for the tests of parsers.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

/// Runs `test` on so many inputs. It says whether its input was accepted, and some must be and some not.
pub fn fuzz<S: Strategy>(cases: u32, inputs: S, test: impl Fn(S::Value) -> bool) {
    let config =
        Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let accepted = std::cell::Cell::new(0);
    let outcome = TestRunner::new(config).run(&inputs, |input| {
        accepted.set(accepted.get() + u32::from(test(input)));
        Ok(())
    });
    outcome.unwrap();
    assert!(
        (cases / 50..cases - cases / 50).contains(&accepted.get()),
        "{accepted:?} of {cases} were accepted"
    );
}

/// A few of these pieces, in any order.
pub fn made_of(pieces: &'static [&'static str]) -> impl Strategy<Value = String> {
    vec(select(pieces), 0..5).prop_map(|pieces| pieces.concat())
}

/// With a few bytes changed, added or lost.
pub fn damaged_bytes(good: &[u8]) -> impl Strategy<Value = Vec<u8>> + use<> {
    let (good, byte) = (good.to_vec(), prop_oneof![any::<u8>(), select(&b"\r\n :09"[..])]);
    vec((any::<Index>(), 0..2_usize, proptest::option::of(byte)), 1..4).prop_map(move |edits| {
        let mut bytes = good.clone();
        for (at, lost, added) in edits {
            let at = at.index(bytes.len());
            bytes.splice(at..at + lost, added);
        }
        bytes
    })
}

/// With a few values replaced by extremes, or by those of another type.
pub fn damaged_json(good: Value) -> impl Strategy<Value = Value> {
    let odd = json!([
        null, true, 0, -1, 1e300, u32::MAX, u64::MAX, "", "é/~\n\"", "x".repeat(5000), "1e999",
        "-009999-01-03T00:00:00Z", "9999-12-30T21:59:59Z", [], [null], [{}], {}, {"name": []},
    ]);
    let edit = (select(pointers(&good, "")), select(odd.as_array().unwrap().clone()));
    vec(edit, 1..3).prop_map(move |edits| {
        let mut value = good.clone();
        for (pointer, odd) in edits {
            value.pointer_mut(&pointer).into_iter().for_each(|place| *place = odd.clone());
        }
        value
    })
}

fn pointers(value: &Value, at: &str) -> Vec<String> {
    let fields = value.as_object().into_iter().flatten().map(|(key, it)| (key.replace('/', "~1"), it));
    let items = value.as_array().into_iter().flatten().enumerate().map(|(index, it)| (index.to_string(), it));
    let below = fields.chain(items).flat_map(|(name, it)| pointers(it, &format!("{at}/{name}")));
    below.chain([at.to_owned()]).collect()
}
