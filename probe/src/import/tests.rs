use proptest::prelude::*;

use super::*;
use crate::Point;
use crate::fuzz::{damaged, seeded};

/// The runs of one file.
pub(super) fn parse(file: &str, text: &str) -> Result<Vec<ImportedRun>, String> {
    let mut parsed = Parsed::default();
    parsed.add(file, text)?;
    Ok(parsed.finish().runs)
}

/// Files by their names and texts, all of which are some tool's.
pub(super) fn import(files: impl IntoIterator<Item = (String, String)>) -> Import {
    let mut parsed = Parsed::default();
    files.into_iter().for_each(|(file, text)| assert_eq!(parsed.add(&file, &text), Ok(true), "{text}"));
    parsed.finish()
}

pub(super) fn judged(import: &Import) -> Judgement {
    import.judge(&Rules::default(), Timestamp::UNIX_EPOCH)
}

/// Each finding's kind and place.
pub(super) fn blamed(import: &Import) -> Vec<String> {
    let places = |it: &ncclscope_model::Finding| it.location.places().map(|it| it.port_name()).join(" to ");
    judged(import).findings.iter().map(|it| format!("{} {}", it.kind, places(it))).collect()
}

pub(super) fn pairs(nodes: u8) -> impl Iterator<Item = (u8, u8)> {
    (1..=nodes).flat_map(move |one| (one + 1..=nodes).map(move |other| (one, other)))
}

const OF_2017: &str = "\
nThread 1 nGpus 1 minBytes 1048576 maxBytes 1048576 step: 2(factor) warmup iters: 5 iters: 20 validation: 1
#   Rank  0 on          a device  0 [0x1b] GPU
#   Rank  1 on          b device  0 [0x9d] GPU
#      bytes             N    type    root     time  algbw  busbw      res
     1048576        262144   float       0    0.250   4.19   4.19    0e+00
 Out of bounds values : 0 OK
 Avg bus bandwidth    : 4.19
";
const OF_2025: &str = "\
# Collective test starting: sendrecv_perf
# nThread 1 nGpus 1 minBytes 1048576 maxBytes 1048576 step: 2(factor) warmup iters: 5 iters: 20
#  Rank  0 Group  0 Pid 77 on a device  0 [0000:1b:00] GPU
#  Rank  1 Group  0 Pid 78 on b device  0 [0000:9d:00] GPU
     1048576        262144     float     sum      -1  2.5e+02    4.19    4.19       0   250.00    4.19    4.19    N/A
# Out of bounds values : 0 OK
# Avg bus bandwidth    : 4.19
";
/// 20 µs for a byte and 8 ms for 8 MiB: versions 3 and 5, in their files and on a terminal.
const NETPIPES: [&str; 4] = [
    "1 0.381470 0.00002000\n8388608 8000.000000 0.00800000\n",
    "1 0.000 0.000 0.000 20.00\n8388608 8.389 8.389 8.389 8000.00\n",
    "Now starting the main loop\n  0:       1 bytes   5000 times -->      0.38 Mbps in      20.00 usec\n\
     122: 8388608 bytes      6 times -->   8000.00 Mbps in    8000.00 usec\n123: 8388611 bytes 6 times --> ",
    " 0:   1:       1  B     24999 times -->  400.000 Kbps  in   20.000 usecs\n\
     0: 123:   8.389 MB        31 times -->    8.389 Gbps  in    8.000 msecs\n\nCompleted with ...\n",
];

#[test]
fn the_oldest_and_the_newest_logs_give_one_rate_and_one_time() {
    for text in [OF_2017, OF_2025] {
        let [run] = &parse("log", text).unwrap()[..] else { panic!("{text}") };
        assert_eq!((run.nodes(), run.bits_per_second), (vec!["a", "b"], Some(33_520_000_000)));
        assert_eq!(run.points, [Point::new(1 << 20, 250e-6)]);
    }
}

#[test]
fn netpipes_files_and_what_it_shows_give_the_same_figures() {
    for text in NETPIPES {
        let [run] = &parse("np.out", text).unwrap()[..] else { panic!("{text}") };
        let peak = words::rate(run.bits_per_second.unwrap() as f64);
        assert_eq!([peak, words::time(run.latency_seconds().unwrap())], ["8.39 Gbit/s", "20 µs"], "{text}");
        assert_eq!(run.likeness.title, "NetPIPE up to about 8 MiB");
    }
}

#[test]
fn other_tables_of_numbers_are_not_netpipes() {
    for text in [
        // perftest's rows without their headings, at rates where the iterations pass for Gbit/s.
        "65536 5000 6100.04 6100.00 0.097600\n",
        "65536 5000 0.00 6553.60 0.104858\n",
        // Bytes, repetitions, and the least, most and mean microseconds.
        "1048576 40 30.10 409.00 209.72\n",
        // One row fits by chance, first or last.
        "1024 7.8125 0.001\n2048 7.9 0.5\n",
        "512 7.9 0.5\n1024 7.8125 0.001\n",
        "1000000 8.0 9.0 10.0 1000.0\n",
    ] {
        assert_eq!(parse("gpu1_gpu2.txt", text), Ok(Vec::new()), "{text}");
    }
}

#[test]
fn netpipes_runs_are_told_apart_if_appended_and_refused_if_mixed() {
    let slower = NETPIPES[1].replace("8.389", "4.194").replace("8000", "16000");
    let runs = parse("np.out", &[NETPIPES[1], &slower].concat()).unwrap();
    let peaks: Vec<_> = runs.iter().map(|run| words::rate(run.bits_per_second.unwrap() as f64)).collect();
    assert_eq!(peaks, ["8.39 Gbit/s", "4.19 Gbit/s"]);
    let mixed = [1, 1, 2, 2].map(|bytes| format!("0: {bytes} bytes 9 times --> 0.38 Mbps in 20.00 usec\n"));
    assert!(parse("np.out", &mixed.concat()).unwrap_err().contains("out of order at line 4"));
}

#[test]
fn a_sweep_that_ended_early_is_compared_with_longer_ones_up_to_its_own_end() {
    let sweep = |gigabits: f64, last: i32| -> String {
        let line = |bytes: f64| {
            let seconds = 400e-6 + bytes * 8e-9 / gigabits;
            format!("{bytes} {:.6} {seconds:.8}\n", bytes * 8.0 / seconds / 1_048_576.0)
        };
        (0..=last).map(|power| line(2_f64.powi(power))).collect()
    };
    let with = |gigabits, last| {
        let whole = pairs(3).map(|(one, other)| (format!("np_n{one}_n{other}.out"), sweep(10.0, 23)));
        import(whole.chain([("np_n1_n4.out".to_owned(), sweep(gigabits, last))]))
    };
    assert_eq!(blamed(&with(1.0, 20)), ["SlowLink n1 to n4"]);
    // Its peak is 71% of theirs, only because it stopped sooner.
    assert_eq!(judged(&with(10.0, 20)).verdict, Verdict::Passed);
    assert_eq!(judged(&with(1.0, 12)).verdict, Verdict::Inconclusive);
}

#[test]
fn a_name_with_three_possible_hosts_names_none() {
    let nodes = |file| parse(file, NETPIPES[0]).unwrap()[0].nodes().join(" ");
    assert_eq!(nodes("ib_gpu1_gpu2.out"), "gpu1 gpu2");
    assert_eq!(nodes("a1_b1_day2"), "a1_b1_day2 (receiver) a1_b1_day2 (sender)");
}

#[test]
fn a_round_that_was_slow_is_not_hidden_by_one_that_was_not() {
    let round = |day: &str, is_slow: fn(u8, u8) -> bool| -> Vec<ImportedRun> {
        let pairs = (0..5).flat_map(|one| (one + 1..5).map(move |other| (one, other)));
        let log = |(one, other)| {
            let text =
                OF_2025.replace("on a", &format!("on n{one}")).replace("on b", &format!("on n{other}"));
            let text =
                text.replace("9d", "1b").replace("4.19", if is_slow(one, other) { "2.00" } else { "4.19" });
            parse(&format!("{day}/{one}{other}"), &text).unwrap()
        };
        pairs.flat_map(log).collect()
    };
    let judged = |is_slow| {
        let runs = [round("monday", |_, _| false), round("today", is_slow)].concat();
        let judgement = Import { runs, ..Import::default() }.judge(&Rules::default(), Timestamp::UNIX_EPOCH);
        assert_eq!(judgement.findings, []);
        (judgement.verdict, judgement.notes.concat())
    };
    assert_eq!(judged(|_, _| false), (Verdict::Passed, String::new()));
    for ((verdict, note), words) in [
        (judged(|one, other| one == 3 || other == 3), "points to n3 (GPU 0000:1b:00)."),
        (judged(|one, other| (one, other) == (1, 2)), "16 Gbit/s in today/12, and 33.5 Gbit/s in monday/12"),
        (judged(|_, _| true), "points to the whole fabric."),
    ] {
        assert!(verdict == Verdict::Inconclusive && note.contains(words), "{verdict:?}: {note}");
    }
}

#[test]
fn damaged_files_are_read_or_refused_and_a_finding_names_only_what_ran() {
    let samples = [OF_2017, OF_2025].into_iter().chain(NETPIPES).map(str::to_owned);
    let samples: Vec<_> =
        samples.chain(nccl_tests::tests::samples()).chain(perftest::tests::samples()).collect();
    proptest!(seeded(900), |(texts in prop::collection::vec(damaged(samples), 1..8))| {
        let mut parsed = Parsed::default();
        for (text, number) in texts.iter().zip(0..) {
            let _ = parsed.add(&format!("a{number}-to-b{number}"), text);
        }
        let import = parsed.finish();
        for run in &import.runs {
            prop_assert_ne!(run.bits_per_second.is_some(), run.failure.is_some());
            prop_assert!(run.points.iter().all(|point| point.seconds.is_finite() && point.seconds > 0.0));
        }
        for finding in import.judge(&Rules::default(), Timestamp::UNIX_EPOCH).findings {
            prop_assert!(!finding.message.contains(char::is_control), "{:?}", finding.message);
            for place in finding.location.places() {
                prop_assert!(import.runs.iter().any(|run| run.nodes().contains(&place.node.as_str())));
            }
        }
    });
}
