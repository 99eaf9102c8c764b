//! What has been released keeps working. The lists in `cli/tests/released/` only grow: never remove a line.

use std::collections::BTreeSet;

use super::{assert_generated, commands, literals, read, schemas};

#[track_caller]
fn assert_nothing_is_gone(list: &str, now: Vec<String>) {
    let path = format!("cli/tests/released/{list}.txt");
    let (released, now) = (read(&path), BTreeSet::from_iter(now));
    let gone = Vec::from_iter(released.lines().filter(|line| !now.contains(*line)));
    assert!(gone.is_empty(), "{path} lists these as released, so they must stay:\n{}", gone.join("\n"));
    assert_generated(&path, &String::from_iter(now.iter().map(|line| format!("{line}\n"))));
}

#[test]
fn flags_stay() {
    assert_nothing_is_gone("flags", commands::flags());
}

#[test]
fn variables_stay() {
    assert_nothing_is_gone("variables", [commands::variables(), literals::variables()].concat());
}

#[test]
fn metrics_stay() {
    assert_nothing_is_gone("metrics", literals::metrics());
}

#[test]
fn routes_stay() {
    assert_nothing_is_gone("routes", literals::routes());
}

#[test]
fn labels_and_annotations_stay() {
    assert_nothing_is_gone("labels", literals::labels());
}

#[test]
fn chart_values_stay() {
    assert_nothing_is_gone("values", schemas::chart_values());
}

#[test]
fn resources_fields_stay() {
    assert_nothing_is_gone("fields", schemas::resource_fields());
}
