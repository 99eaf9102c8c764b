use super::*;

/// An all-reduce of one GPU on each of these nodes, whose times are given as the newest releases do.
fn log(nodes: &[&str], gigabytes: f64) -> String {
    let mut lines = vec![
        "# Collective test starting: all_reduce_perf".to_owned(),
        "# nThread 1 nGpus 1 minBytes 1048576 maxBytes 4194304 step: 2(factor) warmup iters: 5".to_owned(),
    ];
    lines.extend(nodes.iter().enumerate().map(|(rank, node)| {
        format!("#  Rank {rank:2} Group  0 Pid 77 on {node:>10} device  0 [0000:1b:00] NVIDIA H100")
    }));
    lines
        .push("#       size         count      type   redop    root     time   algbw   busbw  #wrong".into());
    lines.extend([1 << 20, 2 << 20, 4 << 20].map(|bytes: u64| {
        let algorithm = gigabytes / (2.0 - 2.0 / nodes.len() as f64);
        let figures =
            format!("{:7.2} {algorithm:7.2} {gigabytes:7.2}      0", bytes as f64 / algorithm / 1e3);
        format!("{bytes:12}  {:12}     float     sum      -1  {figures}  {figures}", bytes / 4)
    }));
    lines.push(format!("# Out of bounds values : 0 OK\n# Avg bus bandwidth    : {gigabytes} \n#\n"));
    lines.join("\n")
}

/// Line by line, with each log `lag` lines behind the one before. `prefix` is given a log's index and the line's
/// number in the whole.
fn interleaved(logs: &[String], lag: usize, prefix: impl Fn(usize, usize) -> String) -> String {
    let mut lines: Vec<_> = (logs.iter().enumerate())
        .flat_map(|(log, text)| text.lines().zip(log * lag..).map(move |(line, time)| (time, log, line)))
        .collect();
    lines.sort_unstable();
    lines
        .iter()
        .zip(0..)
        .map(|(&(_, log, line), number)| format!("{}{line}\n", prefix(log, number)))
        .collect()
}

fn without(text: &str, part: &str) -> String {
    text.lines().filter(|line| !line.contains(part)).flat_map(|line| [line, "\n"]).collect()
}

/// Each run's nodes, and its rate in GB/s.
fn readings(text: &str) -> Vec<(String, Option<f64>)> {
    let reading =
        |run: &ImportedRun| (run.nodes().join(" "), run.bits_per_second.map(|bits| bits as f64 / 8e9));
    parse("log", text).iter().map(reading).collect()
}

fn three_logs() -> [String; 3] {
    [log(&["a1", "a2"], 40.5), log(&["b1", "b2"], 20.25), log(&["c1", "c2"], 40.5)]
}

const PREFIXES: [fn(usize, usize) -> String; 8] = [
    |log, _| format!("gpu-0{log}: "),
    |log, _| format!("{:2}: ", log * 8),
    |log, _| format!("[1,{log}]<stdout>:"),
    |log, _| format!("[{log}] "),
    |log, line| format!("[pod/test-{log}/main] 2026-01-02T03:04:{:02}.{line:03}Z ", line / 4),
    |log, line| format!("Jan  2 03:{:02}:{:02} gpu{log} test[7]: ", line / 20, line % 20),
    |log, line| format!("test-{log}  | {}.5 ", 1_700_000_000 + line),
    |log, line| format!("{}:gpu{}: {}: ", line + 1, log / 2, log % 2),
];

#[test]
fn labelled_runs_in_one_log_read_as_they_do_apart() {
    let apart = parse("log", &three_logs().concat());
    assert_eq!(readings(&three_logs().concat())[1], ("b1 b2".into(), Some(20.25)));
    for (prefix, lag) in PREFIXES.iter().flat_map(|prefix| [0, 1, 4, 7, 20].map(|lag| (prefix, lag))) {
        let text = interleaved(&three_logs(), lag, prefix);
        assert_eq!(parse("log", &text), apart, "{text}");
    }
}

#[test]
fn a_labelled_run_that_stops_does_not_get_anothers_rate() {
    let [whole, other, _] = three_logs();
    let stopped = other.split_once("#       size").unwrap().0.to_owned();
    let (header, table) = whole.split_at(whole.find("#       size").unwrap());
    let labelled = |label, text: &str| interleaved(&[text.to_owned()], 0, |_, _| format!("{label}: "));
    let text = [labelled("a1", header), labelled("b1", &stopped), labelled("a1", table)].concat();
    assert_eq!(readings(&text), [("a1 a2".into(), Some(40.5)), ("b1 b2".into(), None)]);
}

#[test]
fn mixed_runs_without_labels_keep_their_rates_but_give_them_to_nobody() {
    for lag in 0..7 {
        let text = interleaved(&three_logs(), lag, |_, _| String::new()) + &log(&["d1", "d2"], 30.0);
        let expected = [("", 40.5), ("", 20.25), ("", 40.5), ("d1 d2", 30.0)];
        assert_eq!(readings(&text), expected.map(|(nodes, rate)| (nodes.into(), Some(rate))), "{text}");
        assert!(parse("log", &text)[0].unjudged.as_ref().unwrap().contains("a1, a2, b1, b2, c1, c2 wrote"));
    }
}

#[test]
fn the_rate_of_a_mixed_run_does_not_go_to_one_that_stopped() {
    let [whole, other, _] = three_logs();
    let stopped = other.split_once("     4194304").unwrap().0.to_owned();
    let text = interleaved(&[whole, stopped], 2, |_, _| String::new());
    assert_eq!(readings(&text), [(String::new(), Some(40.5)), (String::new(), None)]);
}

#[test]
fn processes_that_each_ran_alone_are_told_to_be_built_with_mpi() {
    let logs = [log(&["a", "a"], 174.5), log(&["b", "b"], 173.25)];
    let text = interleaved(&logs, 2, |_, _| String::new());
    assert_eq!(readings(&text), [(String::new(), Some(174.5)), (String::new(), Some(173.25))]);
    assert!(parse("log", &text)[0].unjudged.as_ref().unwrap().contains("MPI=1"));
}

#[test]
fn a_message_of_nccl_changes_nothing_wherever_it_lands() {
    let clean = log(&["gpu1", "10-0-0-2"], 40.5);
    let messages = [
        "gpu1:77:78 [0] NCCL INFO Connected all rings\n",
        "10-0-0-2:77:78 [0] NCCL INFO Channel 00 : 0 1\ngpu1:77:78 NCCL CALL ncclGroupEnd()\n",
        "\n[2026-01-02 03:04:05] gpu1:77:78 [0] transport/net_ib.cc:1 NCCL WARN Got async event\n",
        "NCCL version 2.28.7+cuda12.8\n",
    ];
    let first = "gpu1:77:77 [0] NCCL INFO Bootstrap\n10-0-0-2:77:77 [0] NCCL INFO Bootstrap\n";
    for (message, at) in messages.iter().flat_map(|message| (0..clean.len()).map(move |at| (message, at))) {
        let text = [first, &clean[..at], message, &clean[at..]].concat();
        assert_eq!(parse("log", &text), parse("log", &clean), "{text}");
        if at % 5 == 0 {
            let text = interleaved(&[text, clean.clone()], 1, PREFIXES[at / 5 % 7]);
            assert_eq!(parse("log", &text), parse("log", &clean.repeat(2)), "{text}");
        }
    }
}

#[test]
fn a_row_whose_pieces_mpirun_tagged_is_read() {
    let clean = log(&["a", "b"], 40.5);
    let text = interleaved(&[clean.replace("-1 ", "-1[1,0]<stdout>: ")], 0, PREFIXES[2]);
    assert_eq!(parse("log", &text), parse("log", &clean));
}

#[test]
fn a_run_that_lacks_rank_lines_is_given_to_nobody() {
    let whole = log(&["a", "a", "b", "b"], 40.5);
    assert_eq!(readings(&whole), [("a b".into(), Some(40.5))]);
    let tail = whole[whole.find("#  Rank  3").unwrap()..].to_owned();
    for text in ["Rank  0", "Rank  2", " b ", "Rank"].map(|part| without(&whole, part)).iter().chain([&tail])
    {
        assert_eq!(readings(text), [(String::new(), Some(40.5))], "{text}");
        assert_eq!(parse("log", text)[0].unjudged.as_deref(), Some(MISSING_RANKS));
    }
}

#[test]
fn a_later_average_does_not_replace_a_runs_own() {
    let [first, second, _] = three_logs();
    let own = ("a1 a2".to_owned(), Some(40.5));
    let table = &second[second.find("#       size").unwrap()..];
    assert_eq!(readings(&(first.clone() + table)), [own.clone(), (String::new(), Some(20.25))]);
    assert_eq!(readings(&(first + "In short:\n# Avg bus bandwidth    : 40.5\n")), [own]);
}

#[test]
fn an_average_that_was_cut_short_is_no_rate() {
    let whole = log(&["a", "b"], 40.5);
    assert_eq!(readings(whole.strip_suffix("0.5 \n#\n").unwrap()), [("a b".into(), None)]);
    assert_eq!(readings(whole.strip_suffix(" \n#\n").unwrap()), [("a b".into(), Some(40.5))]);
}

#[test]
fn an_unnamed_test_does_not_take_the_turn_of_one_that_failed() {
    let [first, second] = [40.5, 20.25].map(|rate| without(&log(&["a", "b"], rate), "starting"));
    let both = parse("log", &(first.clone() + &second));
    let after_failure = parse("log", &[first.split_once("     2097152").unwrap().0, &second].concat());
    assert_eq!(after_failure[1].bits_per_second, both[1].bits_per_second);
    assert_ne!(after_failure[1].likeness, both[0].likeness);
}
