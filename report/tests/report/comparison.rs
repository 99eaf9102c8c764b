//! One run against another.

use ncclscope_model::{Link, Location, Place};
use ncclscope_report::{Operation, Reading, Report};

use crate::{built, first_release, second};

/// A ring of three on the nodes from `first_node`, with a link that has `share` of its rate.
fn run(first_node: u32, share: f64) -> Report {
    let place =
        |rank| Place { rank: Some(rank), node: format!("node{}", first_node + rank), ..Place::default() };
    let link = |from| Link {
        from: place(from),
        to: place((from + 1) % 3),
        bits_per_second: Some(if from == 1 { 2e9 * share } else { 2e9 } as u64),
        ..Link::default()
    };
    let operation = |name: &str, bytes, seconds: f64| Operation {
        name: name.into(),
        bytes,
        count: 100,
        median_seconds: Some(seconds / share),
        ..Operation::default()
    };
    let operations = vec![operation("Broadcast", 8, 1e-5), operation("AllReduce", 1 << 20, 0.1)];
    let report =
        Report { ranks: 3, nodes: 3, links: (0..3).map(link).collect(), operations, ..Report::default() };
    built(report, 30, |timeline_builder, i| {
        timeline_builder.note_operations(&second(i), 1.0);
        timeline_builder.note(&second(i), Reading::step(0.2 + 0.1 / share));
    })
}

#[test]
fn the_step_the_link_and_the_operation_that_cost_time_are_named_even_on_other_nodes() {
    let slow = Report { findings: first_release().findings[1..2].into(), ranks: 4, ..run(7, 0.25) };
    let expected = "\
This run is slower than monday. A training step went from 300 ms to 600 ms (+100%).

New findings:
  Rank 1 on node1 was 250 ms late in every step, and held up the others.

Slower:
  A training step           300 ms → 600 ms       +100%
  Link node8 → node9      2 Gbit/s → 500 Mbit/s   -75%
  AllReduce of 1 MiB        100 ms → 400 ms       +300%

Notes:
  This run had 4 ranks on 3 nodes, and the other 3 ranks on 3 nodes.
";
    assert_eq!(slow.against(&run(0, 1.0), "monday").to_string(), expected);
}

#[test]
fn the_other_way_round_they_got_faster() {
    let comparison = run(0, 1.0).against(&run(0, 0.25), "monday");
    assert_eq!(
        (comparison.summary.as_str(), comparison.faster.len()),
        ("Nothing got slower than in monday.", 3)
    );
}

#[test]
fn noise_is_no_change_and_runs_with_nothing_in_common_are_not_called_equal() {
    assert_eq!(run(0, 0.9).against(&run(0, 1.0), "b").to_string(), "Nothing got slower than in b.\n");
    assert!(
        run(0, 1.0).against(&Report::default(), "b").summary.contains("no step, link or operation in common")
    );
}

#[test]
fn links_that_read_fast_behind_a_slow_one_have_not_got_slower_once_it_is_mended() {
    let (mended, mut broken) = (run(0, 1.0), run(0, 0.7));
    let mut finding = first_release().findings.remove(0);
    finding.location = Location::Link { from: broken.links[1].from.clone(), to: broken.links[1].to.clone() };
    broken.findings.push(finding);
    broken.links[0].bits_per_second = Some(2_600_000_000);
    let comparison = mended.against(&broken, "monday");
    assert_eq!(comparison.slower, []);
    assert!(comparison.faster.iter().any(|it| it.name == "Link node1 → node2"), "{comparison}");
}

#[test]
fn a_fault_in_a_third_of_a_run_makes_it_slower() {
    let run = |slow_step| {
        built(Report::default(), 30, |timeline_builder, i| {
            timeline_builder.note_operations(&second(i), 1.0);
            timeline_builder.note(&second(i), Reading::step(if i < 10 { slow_step } else { 0.2 }));
        })
    };
    // 125 steps in 30 s, against 150.
    let summary = run(0.4).against(&run(0.2), "b").summary;
    assert_eq!(summary, "This run is slower than b. A training step went from 200 ms to 240 ms (+20%).");
}
