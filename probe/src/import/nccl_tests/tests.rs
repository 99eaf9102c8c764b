use serde_json::{Value, json};

use super::*;
use crate::Verdict;
use crate::import::tests::{blamed, import, judged, pairs};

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

/// What `-J` writes of the same run as [`log`], where each process has this many GPUs.
fn document(nodes: &[&str], gpus: usize, gigabytes: f64) -> Value {
    let devices = nodes.iter().enumerate().map(|(process, node)| {
        json!({"rank": process * gpus, "group": 0, "pid": 77, "hostname": node, "device": 0,
               "device_hex": "0000:1b:00", "device_info": "NVIDIA H100"})
    });
    let results = [1 << 20, 2 << 20, 4 << 20].map(|bytes: u64| {
        let algorithm = gigabytes / (2.0 - 2.0 / (nodes.len() * gpus) as f64);
        let figures = json!({"time": bytes as f64 / algorithm / 1e3, "alg_bw": algorithm, "bus_bw": gigabytes, "nwrong": null});
        json!({"size": bytes, "count": bytes / 4, "type": "float", "redop": "sum", "root": "    -1",
               "out_of_place": figures, "in_place": figures})
    });
    json!({
        "version": 3, "start_time": "2026-01-02 03:04:05", "args": ["build/all_reduce_perf", "-J", "out.json"],
        "env": ["TOKEN=hunter2"],
        "config": {"nthreads": 1, "ngpus": gpus, "minimum_bytes": 1 << 20, "maximum_bytes": 4 << 20, "step_factor": 2,
                   "devices": Vec::from_iter(devices)},
        "results": results,
        "out_of_bounds": {"count": 0, "okay": "true"},
        "average_bus_bandwidth": {"bandwidth": gigabytes, "okay": "unchecked"},
        "errors": [""], "end_time": "2026-01-02 03:04:25",
    })
}

/// With its fields in the order that nccl-tests writes them.
fn written(document: &Value) -> String {
    let keys =
        "version start_time args env config results out_of_bounds average_bus_bandwidth errors end_time";
    let fields = keys.split(' ').filter_map(|key| Some(format!("\"{key}\":{}", document.get(key)?)));
    format!("{{{}}}", Vec::from_iter(fields).join(","))
}

/// A log in which each of these hosts wrote these messages.
fn with_messages(log: &str, hosts: &[&str], messages: &[&str]) -> String {
    let lines =
        hosts.iter().flat_map(|host| messages.iter().map(move |it| format!("{host}:77:78 [0] NCCL {it}\n")));
    log.replacen("#       size", &(lines.collect::<String>() + "#       size"), 1)
}

const FALLBACK: [&str; 3] = [
    "WARN NET/IB : Unable to open device mlx5_0",
    "INFO NET/IB : No device found.",
    "INFO Using network Socket",
];

pub(in crate::import) fn samples() -> [String; 2] {
    [written(&document(&["a", "b"], 2, 40.5)), with_messages(&log(&["a", "b"], 1.5), &["a", "b"], &FALLBACK)]
}

#[test]
fn the_json_of_any_release_reads_as_the_log_of_the_same_run() {
    let (document, [logged]) = (document(&["a", "b"], 1, 40.5), &parse("f", &log(&["a", "b"], 40.5))[..])
    else {
        panic!()
    };
    let text = written(&document);
    for (text, runs) in [
        (text.replace("bandwidth", "bandwidith"), 1),
        (text.replace("\"time\"", "\"cpu_time\""), 1),
        (format!("{document:#}"), 1),
        (format!("$ cat out.json\n{text}\n$ "), 1),
        (text.replace(":1,", ":1.0,").replace(":0,", ":\"0\","), 1),
        (format!("{text}{text}\n{text}"), 3),
        (format!("[{text}, {text}]"), 2),
    ] {
        let read = parse_json("f", &text);
        assert_eq!(read.len(), runs, "{text}");
        for run in read {
            assert_eq!(ImportedRun { points: logged.points.clone(), ..run }, *logged, "{text}");
        }
    }
    assert_eq!(parse_json("f", r#"{"version": 1, "findings": [], "runs": []}"#), []);
}

#[test]
fn the_first_gpu_of_a_process_is_not_blamed_for_its_others() {
    let files = pairs(5).map(|(one, other)| {
        let gigabytes = if one == 3 || other == 3 { 80.0 } else { 160.0 };
        let text = written(&document(&[&format!("n{one}"), &format!("n{other}")], 8, gigabytes));
        (format!("{one}{other}.json"), text)
    });
    let import = import(files);
    assert_eq!(import.kinds()[0].title, "all_reduce_perf of 16 GPUs on 2 nodes up to 4 MiB");
    assert_eq!(blamed(&import), ["SlowNode n3"]);
}

#[test]
fn json_that_is_cut_anywhere_has_the_whole_rate_or_none() {
    let text = written(&document(&["a", "b"], 1, 40.5));
    let [arguments, ranks, rate] = ["\"env", "\"results", "\"errors"].map(|key| text.find(key).unwrap() - 1);
    for end in arguments..text.len() {
        let [run] = &parse_json("f", &text[..end])[..] else { panic!("{}", &text[..end]) };
        assert_eq!(run.bits_per_second, (end >= rate).then_some(324_000_000_000));
        assert_eq!(run.failure.as_deref(), (end < rate).then_some("the JSON is cut short or damaged"));
        assert_eq!(run.nodes().len(), if end >= ranks { 2 } else { 0 });
    }
}

#[test]
fn json_of_wrong_sums_or_of_a_run_that_gave_up_has_no_rate() {
    let (mut wrong, mut stopped) = (document(&["a", "b"], 1, 40.5), document(&["a", "b"], 1, 40.5));
    wrong["out_of_bounds"]["count"] = json!(3);
    stopped.as_object_mut().unwrap().remove("average_bus_bandwidth");
    let failures = [wrong, stopped].map(|it| parse_json("f", &written(&it)).remove(0).failure.unwrap());
    assert_eq!(failures, ["its results were wrong", "the log stops after 4 MiB"]);
}

/// All pairs of five nodes. `rate` and `messages` are given a pair's nodes, and one node.
fn with_networks(rate: fn([u8; 2]) -> f64, messages: fn(u8) -> &'static [&'static str]) -> Vec<String> {
    let pair = |(one, other)| {
        let text = log(&[&format!("n{one}"), &format!("n{other}")], rate([one, other]));
        [one, other].iter().fold(text, |text, &it| with_messages(&text, &[&format!("n{it}")], messages(it)))
    };
    pairs(5).map(pair).collect()
}

#[test]
fn runs_that_all_fell_back_to_sockets_do_not_pass() {
    let logs = with_networks(|_| 1.25, |_| &FALLBACK);
    let labelled = interleaved(&logs, 3, PREFIXES[0]);
    for text in [logs.concat(), labelled] {
        let judgement = judged(&import([("all.log".to_owned(), text)]));
        assert_eq!((judgement.verdict, judgement.findings.len()), (Verdict::Inconclusive, 0));
        let start = "In 10 runs, NCCL could not use RDMA and fell back to TCP sockets, on n1, n2, n3, n4, n5. all.log \
                     says \"NET/IB : Unable to open device mlx5_0\".";
        assert!(judgement.notes[0].starts_with(start), "{:?}", judgement.notes);
    }
}

#[test]
fn only_the_node_that_fell_back_is_named() {
    let logs = with_networks(
        |pair| if pair.contains(&3) { 1.25 } else { 40.0 },
        |node| if node == 3 { &FALLBACK } else { &["INFO Using network IB"] },
    );
    let import = import([("all.log".to_owned(), logs.concat())]);
    assert_eq!(blamed(&import), ["SlowNode n3 (GPU 0000:1b:00)"]);
    assert!(
        judged(&import).notes[0]
            .starts_with("In 4 runs, NCCL could not use RDMA and fell back to TCP sockets, on n3.")
    );
}

#[test]
fn sockets_that_were_asked_for_are_noted_and_compared_only_with_their_like() {
    let chosen = with_networks(|_| 1.25, |_| &["INFO NCCL_IB_DISABLE set by environment to 1.", FALLBACK[2]]);
    let mut also = document(&["n1", "n2"], 1, 1.25);
    also["env"] = json!(["NCCL_NET=Socket"]);
    let texts = chosen.into_iter().chain(with_networks(|_| 40.0, |_| &[])).chain([written(&also)]);
    let judgement = judged(&import(texts.map(|text| ("f".to_owned(), text))));
    assert_eq!(judgement.verdict, Verdict::Passed);
    assert!(judgement.notes.concat().starts_with("11 runs used TCP sockets, as"), "{:?}", judgement.notes);
}

#[test]
fn a_fallback_goes_to_its_own_run_or_else_to_all_that_it_could_be_of() {
    let (clean, nodes) =
        (log(&["a", "b"], 1.25), |run: &ImportedRun| run.sockets.as_ref().map(|it| list(&it.nodes)));
    let fallen = with_messages(&clean, &["b"], &FALLBACK);
    for (text, expected) in [
        (fallen.clone() + &clean.replace("Pid 77", "Pid 90"), [Some("b"), None]),
        (fallen.replace(":77:", ":5:") + &log(&["a", "c"], 40.0), [Some("b"), None]),
        (fallen.replace("b:77:", "c:77:") + &clean, [Some("c"), Some("c")]),
    ] {
        assert_eq!(
            Vec::from_iter(parse("f", &text).iter().map(nodes)),
            expected.map(|it| it.map(String::from))
        );
    }
}

#[test]
fn a_run_inside_one_node_needs_no_network() {
    assert_eq!(parse("f", &with_messages(&log(&["a", "a"], 300.0), &["a"], &FALLBACK))[0].sockets, None);
}
