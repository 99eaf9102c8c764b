use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use super::*;

fn one(text: &str) -> Value {
    read(text).unwrap().remove(0)
}

fn complaint(text: &str) -> String {
    format!("{:#}", read(text).unwrap_err())
}

#[test]
fn bare_words_mean_what_they_do_to_kubectl() {
    assert_eq!(one("[y, on, Off, ~, 'no']"), json!([true, true, false, null, "no"]));
    assert_eq!(one("[0755, 0o17, 0x1F, -0b11, 1_000, +5]"), json!([493, 15, 31, -3, 1000, 5]));
    assert_eq!(one("[.5, 12:30, 0x, -inf, !!str 5]"), json!([0.5, "12:30", "0x", "-inf", "5"]));
    assert_eq!(one("{a: 3, a: 4}"), json!({"a": 4}));
}

#[test]
fn a_merge_yields_to_the_maps_own_keys_and_to_an_earlier_merge() {
    let merged = one("[&a {p: 1, q: 1}, &b {p: 2, r: 2}, {<<: *a, p: 0}, {<<: [*a, *b]}]");
    assert_eq!(merged.as_array().unwrap()[2..], [json!({"p": 0, "q": 1}), json!({"p": 1, "q": 1, "r": 2})]);
}

#[test]
fn empty_documents_are_passed_over() {
    assert_eq!(
        read("# a\n---\n---\na: 1\n...\n--- # b\n\n---\nb: 2").unwrap(),
        [json!({"a": 1}), json!({"b": 2})]
    );
}

#[test]
fn what_cannot_be_read_is_refused_with_its_line() {
    for (text, expected) in [
        ("a: 1\nb: [\n", "line "),
        ("a: 1\nb: *nowhere", "line 2, column 4"),
        ("a: &a [*a]", "line 1"),
        ("a: 1\nb: 12e03456", "line 2, column 4: if it is text, put it in quotes"),
    ] {
        assert!(complaint(text).contains(expected), "{text}: {}", complaint(text));
    }
}

#[test]
fn depth_and_aliases_are_bounded() {
    let nested = |depth: usize, inner| format!("{}{inner}{}", "[".repeat(depth), "]".repeat(depth));
    assert!(read(&nested(MAX_DEPTH, "1")).is_ok());
    assert!(complaint(&nested(MAX_DEPTH + 1, "1")).contains("Depth"));
    assert!(complaint(&format!("a: &a {}\nb: {}", nested(40, "1"), nested(40, "*a"))).contains("Depth"));

    let doubling: String = (1..40).map(|n| format!("k{n}: &k{n} [*k{0}, *k{0}]\n", n - 1)).collect();
    let laughs = format!("k0: &k0 {}\n{doubling}", "ha".repeat(500));
    assert!(complaint(&laughs).contains("budget"));
}

#[test]
fn strings_that_could_be_misread_are_quoted_and_scripts_stay_readable() {
    let document = json!({"on": ["no", "0755", "1_0", "12:30", "2026-01-01", "200m"], "run": "a\nb\n"});
    let expected =
        "\"on\":\n- \"no\"\n- \"0755\"\n- \"1_0\"\n- \"12:30\"\n- \"2026-01-01\"\n- 200m\nrun: |\n  a\n  b\n";
    assert_eq!(write(&document), expected);
}

#[test]
fn what_is_written_is_read_back() {
    let text = || "[-+._:#<=~0189aenoxy'\"\\\\ \t\r\n\u{7}\u{85}\u{2028}\u{feff}é]{0,6}";
    let strings = proptest::collection::btree_map(text(), text(), 1..4);
    let config =
        Config { cases: 4096, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(config).run(&(strings, any::<i64>()), |document| {
        let (document, yaml) = (json!(document), write(&json!(document)));
        prop_assert_eq!(read(&yaml).map_err(|error| format!("{error:#}")), Ok(vec![document]), "{}", yaml);
        Ok(())
    });
    outcome.unwrap();
}
