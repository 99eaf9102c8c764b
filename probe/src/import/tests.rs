use proptest::prelude::*;

use super::*;
use crate::fuzz::{damaged, seeded};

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
        assert_eq!([peak, words::time(run.latency_seconds())], ["8.39 Gbit/s", "20 µs"], "{text}");
        assert_eq!(run.likeness.title, "NetPIPE up to about 8 MiB");
    }
}

#[test]
fn damaged_files_are_read_or_refused_and_a_finding_names_only_what_ran() {
    let samples: Vec<_> = [OF_2017, OF_2025].into_iter().chain(NETPIPES).map(str::to_owned).collect();
    proptest!(seeded(600), |(texts in prop::collection::vec(damaged(samples), 1..8))| {
        let files = texts.iter().zip(0..).map(|(text, number)| parse(&format!("a{number}-to-b{number}"), text));
        let import = Import { runs: files.flatten().flatten().collect(), skipped: Vec::new() };
        for run in &import.runs {
            prop_assert_ne!(run.bits_per_second.is_some(), run.failure.is_some());
            prop_assert!(run.points.iter().all(|point| point.seconds.is_finite() && point.seconds > 0.0));
        }
        for finding in import.judge(&Rules::default(), Timestamp::UNIX_EPOCH).findings {
            prop_assert!(!finding.message.contains(char::is_control), "{:?}", finding.message);
            for place in [finding.from, finding.to, finding.at].into_iter().flatten() {
                prop_assert!(import.runs.iter().any(|run| run.nodes().contains(&place.node.as_str())));
            }
        }
    });
}
