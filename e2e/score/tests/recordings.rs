//! Real jobs get the right verdict, however their clocks and replies misbehave.

use ncclscope_model::{Finding, Health, Pipeline};
use ncclscope_replay::Recording;
use ncclscope_score::{DecodedRecording, Score};

/// Returns the untroubled playing. No trouble may change which ranks are seen to work together, either.
fn played_under_every_trouble(name: &str) -> Score {
    let tape = DecodedRecording::load(Recording::shipped(name).unwrap()).unwrap();
    let scores = tape.troubles().map(|(trouble, troubles)| (trouble, tape.play(troubles, 0).unwrap()));
    for (trouble, score) in &scores {
        assert!(score.is_right(), "with {trouble}: {:#?}", score.verdicts);
        assert_eq!(layout(score), layout(&scores[0].1), "with {trouble}");
    }
    let series = tape.series_per_rank().unwrap();
    println!("{name} has {series} series for each rank");
    assert!((10..100).contains(&series));
    let [(_, untroubled), ..] = scores;
    assert_eq!(
        untroubled.health,
        if untroubled.findings.is_empty() { Health::Healthy } else { Health::Faulty }
    );
    if let Some(real) = tape.true_cost() {
        let said = untroubled.findings[0].lost_seconds.unwrap();
        // Steps vary by more than a fault of under half a second adds to them.
        assert!((said - real).abs() <= (0.15 * real).max(0.5), "it cost {real} s, and not {said} s");
    }
    untroubled
}

fn right_under_every_trouble(name: &str) -> Vec<Finding> {
    played_under_every_trouble(name).findings
}

/// The ranks of each stage, data-parallel group and tensor-parallel group.
fn layout(score: &Score) -> String {
    let Pipeline { stages, data_parallel_groups: data, tensor_parallel_groups: tensor } =
        score.pipeline.clone().unwrap_or_default();
    let stages: Vec<_> = stages.into_iter().map(|stage| stage.ranks).collect();
    format!("stages {stages:?}, data {data:?}, tensor {tensor:?}")
}

#[test]
fn a_slow_link_is_named_with_both_rates_and_then_cleared() {
    let [finding] = &right_under_every_trouble("ddp-recovers")[..] else { panic!("not one finding") };
    assert!(
        (1_850_000_000..2_050_000_000).contains(&finding.measure.expected_bits_per_second().unwrap()),
        "{finding:?}"
    );
    assert!(
        (9..=11).contains(&finding.until.unwrap().duration_since(finding.since).as_secs()),
        "{finding:?}"
    );
}

#[test]
fn links_that_share_a_nic_are_not_accused() {
    let score = played_under_every_trouble("moe-healthy");
    assert_eq!((score.findings, score.pipeline), (vec![], None));
}

#[test]
fn a_pipeline_has_its_stages_found_and_its_descheduled_threads_excused() {
    let score = played_under_every_trouble("pipeline-healthy");
    assert_eq!(score.findings, []);
    let pairs = "[[0, 1], [2, 3], [4, 5], [6, 7]]";
    assert_eq!(layout(&score), format!("stages {pairs}, data {pairs}, tensor []"));

    let stages = score.pipeline.unwrap().stages;
    let sent: Vec<_> = stages.iter().map(|stage| stage.sent_bytes).collect();
    assert_eq!(sent, [sent[0], 2 * sent[0], 2 * sent[0], sent[0]], "inner stages send both ways");
    assert!(
        stages.iter().all(|it| 0.2 < it.bubble_share && it.bubble_share < it.waiting_share),
        "{stages:?}"
    );
}

#[test]
fn a_hang_says_where_the_others_wait_and_who_never_came() {
    let message = &right_under_every_trouble("ddp-stall")[0].message;
    let expected = "3 ranks wait in AllReduce #42 (12609536 bytes). Rank 1 on node1 never entered it.";
    assert!(message.starts_with(expected), "{message}");
}

#[test]
fn a_cut_link_is_named_and_no_rank_is_blamed_for_it() {
    assert_eq!(right_under_every_trouble("ddp-cut-link").len(), 1);
}

#[test]
fn a_nic_that_four_ranks_share_is_one_finding_about_the_node() {
    let score = played_under_every_trouble("hybrid-slow-node");
    let expected = "stages [], data [[0, 4, 8], [1, 5, 9], [2, 6, 10], [3, 7, 11]], \
                    tensor [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11]]";
    assert_eq!(layout(&score), expected);
    let [finding] = &score.findings[..] else { panic!("not one finding") };
    assert_eq!(finding.location.at().map(|at| (at.node.as_str(), at.rank)), Some(("node1", None)));
}

#[test]
fn a_straggler_is_found_with_no_network_at_all() {
    let score = played_under_every_trouble("one-node-straggler");
    assert_eq!((score.findings.len(), &*layout(&score)), (1, "stages [], data [[0, 1, 2, 3]], tensor []"));
}

#[test]
fn a_slow_link_is_named_where_links_share_nics() {
    assert_eq!(right_under_every_trouble("moe-slow-link").len(), 1);
}

#[test]
fn a_link_that_always_had_two_thirds_of_its_rate_is_named_among_tiny_steps() {
    assert_eq!(right_under_every_trouble("fsdp-mild-link").len(), 1);
}

#[test]
fn a_job_of_two_nodes_has_its_slow_direction_named() {
    assert_eq!(right_under_every_trouble("pair-slow-link").len(), 1);
}

#[test]
fn over_infiniband_a_link_whose_chunks_end_in_clumps_is_named_only_if_it_is_slow() {
    assert_eq!(right_under_every_trouble("ib-pairs-slow-link").len(), 1);
    assert_eq!(right_under_every_trouble("ib-pairs-healthy"), []);
}

#[test]
fn over_infiniband_an_incast_does_not_excuse_a_link_that_stays_slow_after_it() {
    assert_eq!(right_under_every_trouble("ib-moe-slow-link").len(), 1);
}

#[test]
fn over_infiniband_a_busy_nic_does_not_excuse_a_trees_link_whose_chunks_are_overtaken() {
    assert_eq!(right_under_every_trouble("ib-tree-slow-link").len(), 1);
}

#[test]
fn a_link_that_two_ranks_share_has_their_rates_together_although_small_messages_go_elsewhere() {
    assert_eq!(right_under_every_trouble("ib-hybrid-slow-link").len(), 1);
}

#[test]
fn one_slow_port_of_two_that_nccl_fused_is_a_finding_about_their_node() {
    assert_eq!(right_under_every_trouble("ib-fused-slow-nic").len(), 1);
}

/// Half of its stalls begin while it is idle, and the cost is right only if those count.
#[test]
fn over_infiniband_a_flapping_link_is_seen_to_stand_still_also_when_it_was_idle() {
    let [finding] = &right_under_every_trouble("ib-ddp-flapping-link")[..] else { panic!("not one finding") };
    assert!((1.1..1.3).contains(&finding.measure.delay_seconds().unwrap()), "{finding:?}");
}
