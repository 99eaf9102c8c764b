use ncclscope_model::FindingKind;

use super::*;

const GIGABIT: u64 = 1_000_000_000;

/// "a", or "a/9d" for a GPU.
fn place(name: &str) -> Place {
    let (node, gpu) = name.split_once('/').map_or((name, None), |(node, gpu)| (node, Some(gpu.to_owned())));
    Place { node: node.to_owned(), gpu, ..Place::default() }
}

fn one_way(from: &str, to: &str, gigabits: u64) -> Trial {
    Trial::new(place(from), place(to), Ok(gigabits * GIGABIT), Timestamp::UNIX_EPOCH)
}

fn both_ways(ends: &[&str], gigabits: u64) -> Trial {
    let others = ends[2..].iter().map(|end| place(end)).collect();
    Trial { is_both_ways: true, others, ..one_way(ends[0], ends[1], gigabits) }
}

fn failed(from: &str, to: &str, cause: Cause) -> Trial {
    Trial { outcome: Err(Failure::new(cause, "it failed.")), ..one_way(from, to, 0) }
}

/// Every direction among the nodes a, b, c...
fn all_pairs(nodes: u8, gigabits: impl Fn(&str, &str) -> u64) -> Vec<Trial> {
    let names: Vec<_> = (0..nodes).map(|index| char::from(b'a' + index).to_string()).collect();
    let pairs =
        names.iter().flat_map(|from| names.iter().map(move |to| (from, to))).filter(|(from, to)| from != to);
    pairs.map(|(from, to)| one_way(from, to, gigabits(from, to))).collect()
}

fn judged(trials: &[Trial]) -> Judgement {
    judge(trials, &Rules::default())
}

/// As in "a>b" and "c/9d", sorted.
fn blamed(trials: &[Trial]) -> Vec<String> {
    let name = |place: &Place| {
        [Some(&place.node), place.gpu.as_ref()].into_iter().flatten().cloned().collect::<Vec<_>>().join("/")
    };
    let places = |finding: &Finding| finding.location.places().map(name).collect::<Vec<_>>();
    let mut blamed: Vec<_> =
        judged(trials).findings.iter().map(|finding| places(finding).join(">")).collect();
    blamed.sort();
    blamed
}

#[test]
fn one_fault_is_one_finding_at_its_cause_in_a_cluster_of_any_size() {
    for nodes in 3..=9 {
        let with = |is_slow: fn(&str, &str) -> bool| {
            all_pairs(nodes, move |from, to| if is_slow(from, to) { 40 } else { 100 })
        };
        assert_eq!(judged(&with(|_, _| false)).verdict, Verdict::Passed);
        assert_eq!(blamed(&with(|from, to| (from, to) == ("c", "a"))), ["c>a"]);
        assert_eq!(blamed(&with(|from, to| from < "c" && to < "c")), ["a>b"]);
        assert_eq!(blamed(&with(|from, to| from == "b" || to == "b")), ["b"]);
        assert_eq!(blamed(&with(|from, _| from == "b")), ["b"]);
        assert_eq!(blamed(&with(|_, to| to == "b")), ["b"]);
    }
}

#[test]
fn a_finding_has_the_rates_and_an_id_that_only_its_place_decides() {
    let finding = |gigabits| {
        judged(&all_pairs(4, |from, _| if from == "b" { gigabits } else { 100 })).findings.remove(0)
    };
    assert_eq!(
        finding(40).text(),
        "b sends 40 Gbit/s, 40% of the 100 Gbit/s that comparable links reach, with 3 partners. Check its NIC, the NIC's \
         PCIe link, its cable and its switch port."
    );
    assert_eq!(
        (finding(40).kind, finding(40).measure.bits_per_second()),
        (FindingKind::SlowNode, Some(40 * GIGABIT))
    );
    assert_eq!(finding(40).id, finding(20).id);
}

#[test]
fn several_faults_are_told_apart() {
    let is_slow = |from: &str, to: &str| from == "a" || to == "a" || to == "f" || (from, to) == ("c", "d");
    assert_eq!(blamed(&all_pairs(8, |from, to| if is_slow(from, to) { 30 } else { 100 })), ["a", "c>d", "f"]);
    let two_of_three = |from: &str, to: &str| if from == "a" && to < "d" { 30 } else { 100 };
    assert_eq!(blamed(&all_pairs(4, two_of_three)), ["a>b", "a>c"]);
}

#[test]
fn a_lone_pair_can_fail_by_its_other_direction_and_pass_only_by_an_expected_rate() {
    assert_eq!(blamed(&[one_way("a", "b", 100), one_way("b", "a", 10)]), ["b>a"]);
    let gpus = judged(&[one_way("a/0", "b/0", 100), one_way("b/0", "a/0", 10)]);
    assert!(gpus.findings[0].message.contains("10% of the 100 Gbit/s that the other direction reaches"));
    let even = [one_way("a", "b", 100), one_way("b", "a", 100)];
    assert_eq!(judged(&even).verdict, Verdict::Inconclusive);
    let expecting = |gigabits: u64| {
        even.clone().map(|trial| Trial { expected_bits_per_second: Some(gigabits * GIGABIT), ..trial })
    };
    assert_eq!(judged(&expecting(110)).verdict, Verdict::Passed);
    assert_eq!(blamed(&expecting(200)), ["a>b"]);
}

#[test]
fn a_node_that_is_only_compared_with_itself_does_not_pass() {
    let mut trials: Vec<_> =
        ["b", "c", "d"].iter().flat_map(|to| [one_way("a", to, 10), one_way(to, "a", 10)]).collect();
    let judgement = judged(&trials);
    assert_eq!((judgement.verdict, judgement.healthy), (Verdict::Inconclusive, vec![]));
    trials.push(one_way("b", "c", 100));
    assert_eq!(blamed(&trials), ["a"]);
}

#[test]
fn a_slow_majority_does_not_pass_and_known_good_nodes_convict_it() {
    let trials = all_pairs(5, |from, to| if from < "c" && to < "c" { 100 } else { 10 });
    assert_eq!(judged(&trials).verdict, Verdict::Inconclusive);
    let rules = Rules { known_good: ["a".to_owned(), "b".to_owned()].into(), ..Rules::default() };
    let findings = judge(&trials, &rules).findings;
    let nodes: BTreeSet<_> =
        findings.iter().map(|finding| finding.location.at().unwrap().node.as_str()).collect();
    assert_eq!(nodes, ["c", "d", "e"].into());
}

#[test]
fn when_all_fall_short_of_the_expected_rate_no_node_is_blamed() {
    let expecting = |trial| Trial { expected_bits_per_second: Some(400 * GIGABIT), ..trial };
    let findings = judged(&all_pairs(5, |_, _| 100).into_iter().map(expecting).collect::<Vec<_>>()).findings;
    assert_eq!(
        findings.iter().map(|finding| finding.location.shared()).collect::<Vec<_>>(),
        [Some("the whole fabric")]
    );
}

#[test]
fn a_slow_pair_is_suspect_until_retests_place_or_clear_it() {
    let pair = |one, other, gigabits| [one_way(one, other, gigabits), one_way(other, one, gigabits)];
    let round = [pair("a", "b", 20), pair("c", "d", 100), pair("e", "f", 100)].concat();
    assert_eq!(judged(&round).suspects, ["a", "b"].map(place));
    assert_eq!(judged(&round).good, ["c", "d", "e", "f"].map(place));
    let placed = [&round[..], &pair("a", "c", 100), &pair("b", "d", 20)].concat();
    assert_eq!((blamed(&placed), judged(&placed).suspects), (vec!["b".to_owned()], vec![]));
    assert_eq!(judged(&[&round[..], &pair("b", "a", 100)].concat()).verdict, Verdict::Passed);
}

#[test]
fn a_busy_cpu_and_wide_scatter_accuse_nobody() {
    let mut trials = all_pairs(4, |_, _| 100);
    trials[0] = Trial { is_lower_bound: true, ..one_way("a", "b", 50) };
    assert_eq!(judged(&trials).verdict, Verdict::Inconclusive);
    let scattered = |from: &str, to: &str| {
        60 + u64::from(from.as_bytes()[0]) * 17 % 31 + u64::from(to.as_bytes()[0]) * 7 % 29
    };
    assert_eq!(blamed(&all_pairs(8, scattered)), [""; 0]);
}

#[test]
fn only_failures_of_the_path_accuse_it() {
    let with = |failure: Trial| {
        let mut trials = all_pairs(4, |_, _| 100);
        trials[0] = failure;
        judged(&trials)
    };
    assert_eq!(with(failed("a", "b", Cause::LargePacketsLost)).findings[0].kind, FindingKind::StalledLink);
    let refused = with(failed("a", "b", Cause::Refused));
    assert_eq!((refused.verdict, refused.failed.len()), (Verdict::Inconclusive, 1));
    let policy = [failed("a", "b", Cause::Filtered), failed("a", "c", Cause::Filtered)];
    assert_eq!(judged(&policy).verdict, Verdict::Inconclusive);
    assert_eq!(blamed(&[&policy[..], &[one_way("b", "c", 100)]].concat()), ["a"]);
    assert_eq!(blamed(&[failed("a", "b", Cause::Corrupted), one_way("a", "b", 100)]), ["a>b"]);
    assert_eq!(judged(&[]).verdict, Verdict::Inconclusive);
}

#[test]
fn on_rails_a_gpu_a_node_and_a_link_are_each_named_as_such() {
    let rails = |is_slow: fn(&str, &str, u8) -> bool| -> Vec<Trial> {
        let on_rail = |gpu: u8| {
            all_pairs(4, move |from, to| if is_slow(from, to, gpu) { 40 } else { 100 }).into_iter().map(
                move |mut trial| {
                    (trial.from.gpu, trial.to.gpu) = (Some(gpu.to_string()), Some(gpu.to_string()));
                    trial
                },
            )
        };
        (0..4).flat_map(on_rail).collect()
    };
    assert_eq!(blamed(&rails(|from, to, gpu| gpu == 2 && (from == "c" || to == "c"))), ["c/2"]);
    assert_eq!(blamed(&rails(|from, to, _| from == "c" || to == "c")), ["c"]);
    assert_eq!(blamed(&rails(|from, to, gpu| (from, to, gpu) == ("a", "d", 1))), ["a/1>d/1"]);
    assert_eq!(blamed(&rails(|from, to, _| from < "c" && to < "c")), ["a>b"]);
}

/// Healthy runs in which every slot has its turn, on nodes of their own.
fn background() -> Vec<Trial> {
    let run = |index: u32| {
        both_ways(
            &[&format!("x{index}/{}", index % 8), &format!("y{index}/{}", (index / 8 + index) % 8)],
            100,
        )
    };
    (0..64).map(run).collect()
}

#[test]
fn a_slot_that_recurs_is_blamed_and_not_the_node_that_met_it_twice() {
    let slow = [["a/5", "m/1"], ["m/2", "b/5"], ["c/5", "n/1"], ["d/5", "o/3"], ["p/1", "e/5"]];
    let mut trials = background();
    trials.extend([both_ways(&["m/4", "n/4"], 100), both_ways(&["m/6", "o/5"], 100)]);
    trials.extend(slow.map(|ends| both_ways(&ends, 40)));
    assert_eq!(blamed(&trials), ["a/5", "b/5", "c/5", "d/5", "e/5"]);
}

#[test]
fn a_slot_that_recurs_no_more_than_by_chance_is_not() {
    let slow = [["a/5", "m/1"], ["b/5", "n/2"], ["c/5", "o/3"], ["d/0", "p/4"], ["e/6", "q/7"]];
    let trials = [background(), slow.map(|ends| both_ways(&ends, 40)).into()].concat();
    assert_eq!(blamed(&trials), ["a/5>m/1", "b/5>n/2", "c/5>o/3", "d/0>p/4", "e/6>q/7"]);
}

#[test]
fn of_gpus_that_always_ran_together_none_is_singled_out() {
    let run = |one: &str, other: &str, gigabits| {
        let ends = [format!("{one}/0"), format!("{other}/0"), format!("{one}/1"), format!("{other}/1")];
        Trial { group: "four".into(), ..both_ways(&ends.each_ref().map(String::as_str), gigabits) }
    };
    let mut trials = vec![run("a", "b", 40), run("a", "c", 40), run("b", "c", 100), run("c", "d", 100)];
    assert_eq!(blamed(&trials), ["a"]);
    trials.extend([["a/0", "b/0"], ["b/0", "c/0"], ["c/0", "d/0"]].map(|ends| both_ways(&ends, 50)));
    assert_eq!(blamed(&trials), ["a/1"]);
}

#[test]
fn a_run_that_its_partner_spoiled_does_not_single_a_gpu_out() {
    let run = |gpus: [&str; 2], other: &str, gigabits| {
        both_ways(&[gpus[0], &format!("{other}/0"), gpus[1], &format!("{other}/1")], gigabits)
    };
    let mut trials: Vec<_> = ["b", "c", "d", "e"].map(|other| run(["a/0", "a/1"], other, 40)).into();
    trials.push(run(["a/1", "a/2"], "f", 40));
    trials.extend(["b", "c", "d", "e", "g", "h"].map(|other| run(["a/2", "a/3"], other, 100)));
    trials.extend(["c", "d", "e"].map(|other| run(["b/0", "b/1"], other, 100)));
    assert_eq!(blamed(&trials), ["a"]);
}

#[test]
fn a_node_whose_own_gpus_are_slow_together_is_named() {
    let inside = |node: &str, gigabits| both_ways(&[&format!("{node}/0"), &format!("{node}/1")], gigabits);
    assert_eq!(blamed(&[inside("a", 2900), inside("b", 900), inside("c", 2900)]), ["b"]);
}

#[test]
fn a_link_at_full_rate_with_many_times_the_others_latency_does_not_pass() {
    let with_latency = |factor: u64| {
        let mut trials = all_pairs(4, |_, _| 100);
        for (index, trial) in trials.iter_mut().enumerate() {
            trial.latency = Some(Duration::from_micros(if index == 0 { 20 * factor } else { 20 }));
        }
        judged(&trials)
    };
    assert_eq!(with_latency(3).verdict, Verdict::Passed);
    let Judgement { verdict, findings, notes, .. } = with_latency(19);
    assert_eq!((verdict, findings), (Verdict::Inconclusive, vec![]));
    assert!(notes[0].starts_with("The latency is 380 µs between a and b, where"), "{notes:?}");
}
