//! `ncclscope probe import`, on logs that are written here in the formats of nccl-tests' releases.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::Path;

use ncclscope_report::Report;
use serde_json::json;

use super::*;
use crate::{assert_says, ends_with};

#[derive(Clone, Copy, PartialEq)]
enum Release {
    /// No name, group or root column, and a short bus id.
    Of2019,
    Of2025,
}

/// One test of one GPU on each of two nodes.
fn section(release: Release, test: &str, ends: [(usize, u8); 2], gigabytes: f64) -> String {
    let is_new = release == Release::Of2025;
    let mut lines = Vec::from_iter(is_new.then(|| format!("# Collective test starting: {test}")));
    lines.push(
        "# nThread 1 nGpus 1 minBytes 1048576 maxBytes 4194304 step: 2(factor) warmup iters: 5 iters: 20"
            .into(),
    );
    lines.extend(ends.iter().enumerate().map(|(rank, (node, bus))| match release {
        Release::Of2019 => {
            format!("#   Rank {rank:2} Pid    77 on      node{node} device  0 [0x{bus:02x}] GPU")
        }
        Release::Of2025 => {
            format!("#  Rank {rank:2} Group  0 Pid 77 on node{node} device  0 [0000:{bus:02x}:00] GPU")
        }
    }));
    lines.extend([1 << 20, 2 << 20, 4 << 20].map(|bytes: u64| {
        let (root, wrong) = if is_new { ("-1", "0") } else { ("", "0e+00") };
        let figures =
            format!("{:7.0} {gigabytes:7.2} {gigabytes:7.2} {wrong:>6}", bytes as f64 / gigabytes / 1e3);
        format!("{bytes:12} {:12} float sum {root:>6} {figures} {figures}", bytes / 4)
    }));
    lines.push(format!("# Out of bounds values : 0 OK\n# Avg bus bandwidth    : {gigabytes} \n#\n"));
    lines.join("\n")
}

/// All pairs of five nodes, with two tests of different speeds in each log. node3's GPU is slow.
fn logs(release: Release) -> Vec<(String, String)> {
    let pairs = (0..5).flat_map(|one| (one + 1..5).map(move |other| (one, other)));
    let log = |(one, other)| {
        let share = if one == 3 || other == 3 { 0.5 } else { 1.0 };
        let test = |(name, gigabytes): (_, f64)| {
            section(release, name, [(one, 0x9d), (other, 0x9d)], gigabytes * share)
        };
        (
            format!("{one}-{other}.log"),
            [("all_reduce_perf", 40.0), ("sendrecv_perf", 20.0)].map(test).concat(),
        )
    };
    pairs.map(log).collect()
}

/// The JSON report of a folder of these files, and what was printed.
fn imported(files: impl IntoIterator<Item = (String, impl AsRef<[u8]>)>) -> (Value, String) {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir_all(folder.path().join("logs/inner")).unwrap();
    for (name, bytes) in files {
        fs::write(folder.path().join("logs/inner").join(name), bytes).unwrap();
    }
    let text =
        printed(probe(&["import", "logs/", "logs/inner", "--report", "report.json"]).current_dir(&folder));
    let bytes = fs::read(folder.path().join("report.json")).unwrap();
    Report::from_json(&bytes).expect("it is a job's report too");
    (serde_json::from_slice(&bytes).unwrap(), text)
}

fn blamed(report: &Value) -> Value {
    let findings = report["findings"].as_array().unwrap().iter();
    findings
        .map(|it| json!([it["kind"], it["at"], it["bitsPerSecond"], it["expectedBitsPerSecond"]]))
        .collect()
}

fn node3(gpu: &str) -> Value {
    json!([["SlowNode", {"node": "node3", "gpu": gpu}, 80_000_000_000_u64, 160_000_000_000_u64]])
}

#[test]
fn a_slow_gpu_is_named_as_its_log_spells_it_however_the_log_was_kept() {
    fn each_line(text: &str, change: impl Fn(&str) -> String) -> Vec<u8> {
        text.lines().map(|line| change(line) + "\n").collect::<String>().into_bytes()
    }
    let savings: [fn(&str) -> Vec<u8>; 10] = [
        |text| text.into(),
        |text| text.replace("  ", "\t").replace(' ', "\u{a0}").into(),
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| each_line(text, |line| format!(" 0: {line}")),
        |text| each_line(text, |line| format!("[1,0]<stdout>:{}", line.trim_start())),
        |text| each_line(text, |line| format!("[pod/launcher/mpi] 2026-01-02T03:04:05.6Z {line}")),
        |text| each_line(text, |line| format!("Jan 2 03:04:05 1 2 host: {line}")),
        |text| {
            each_line(text, |line| format!("\x1b[1;32m{}\x1b(B\x1b[m", line.replace("node", "\x1b[0mnode")))
        },
        |text| {
            text.replacen(" float sum", " float sumnode0:1:1 [0] NCCL INFO Connected all rings\n", 1).into()
        },
    ];
    for (release, gpu) in [(Release::Of2025, "0000:9d:00"), (Release::Of2019, "0x9d")] {
        for (index, save) in savings.iter().enumerate() {
            let (report, _) = imported(logs(release).into_iter().map(|(name, text)| (name, save(&text))));
            assert_eq!(blamed(&report), node3(gpu), "saving {index}");
            assert_eq!(json!([report["nodes"], report["failedPairs"], report["notes"]]), json!([5, [], []]));
            assert_eq!(report["runs"][0]["bitsPerSecond"], 320_000_000_000_u64);
        }
        let all_in_one: String = logs(release).into_iter().map(|(_, text)| text).collect();
        assert_eq!(blamed(&imported([("all.txt".to_owned(), all_in_one)]).0), node3(gpu));
    }
}

#[test]
fn runs_that_failed_are_listed_apart_and_accuse_nobody() {
    let whole = |other| section(Release::Of2025, "sendrecv_perf", [(0, 0x9d), (other, 0x9d)], 20.0);
    let until = |other, end: &str| whole(other).split_once(end).unwrap().0.to_owned();
    let broken = [
        until(5, "     1048576") + "node5: Test NCCL failure common.cu:1 'a network error / '\n",
        until(6, "     4194304"),
        whole(7).replace(": 0 OK", ": 3 FAILED"),
        until(8, "#  Rank"),
        "no test, and no result".to_owned(),
    ];
    let broken = broken.into_iter().zip(5..).map(|(text, number)| (format!("{number}.log"), text));
    let (report, text) = imported(logs(Release::Of2025).into_iter().chain(broken));
    assert_eq!(blamed(&report), node3("0000:9d:00"));
    let failed: Value = report["failedPairs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["nodes"], it["reason"]]))
        .collect();
    let expected = json!([
        [[], "the log stops before the first size"],
        [["node0", "node5"], "a network error"],
        [["node0", "node6"], "the log stops after 2 MiB"],
        [["node0", "node7"], "its results were wrong"],
    ]);
    assert_eq!(failed, expected);
    assert_says(&text, "Failed to run:\n");
    assert_says(&text, "24 runs in 14 files: 1 finding, and 4 runs failed.");
}

#[test]
fn runs_of_other_sizes_or_on_one_host_are_not_compared_with_the_rest() {
    let run = |ends, gigabytes| section(Release::Of2025, "sendrecv_perf", ends, gigabytes);
    let small = run([(0, 0x1b), (1, 0x1b)], 2.0).replace("minBytes 1048576", "minBytes 8");
    let more =
        [("small.log".to_owned(), small), ("inside.log".to_owned(), run([(0, 0x1b), (0, 0x9d)], 350.0))];
    let (report, text) = imported(logs(Release::Of2025).into_iter().chain(more));
    assert_eq!(blamed(&report), node3("0000:9d:00"));
    assert_says(&text, "1 run had every rank on the same host");
}

#[test]
fn netpipes_two_forms_are_compared_and_its_hosts_come_from_the_files_names() {
    let curve = |gigabits: f64, is_old: bool| -> String {
        let line = |bytes: f64| {
            let seconds = 20e-6 + bytes * 8.0 / gigabits / 1e9;
            let bits = bytes * 8.0 / seconds;
            let (old, new) = (bits / 1_048_576.0, bits / 1e9);
            if is_old {
                format!("{bytes:8} {old:.6} {seconds:12.8}\r\n")
            } else {
                format!("{bytes} {new:.3} {new:.3} {new:.3} {:.2}\n", seconds * 1e6)
            }
        };
        [1.0, 1024.0, 8_388_608.0].map(line).concat()
    };
    let files = [
        ("np_a1_b1.out", 10.0, true),
        ("np_b1_c1.out", 10.0, false),
        ("c1-to-d1.txt", 1.0, true),
        ("np.out", 10.0, false),
    ];
    let (report, text) =
        imported(files.map(|(name, gigabits, is_old)| (name.to_owned(), curve(gigabits, is_old))));
    let [finding] = &report["findings"].as_array().unwrap()[..] else { panic!("{report:#}") };
    assert_eq!(
        json!([finding["from"]["node"], finding["to"]["node"], finding["bitsPerSecond"]]),
        json!(["c1", "d1", 1_000_000_000])
    );
    assert_says(&text, "20 µs");
}

#[test]
fn a_run_that_cannot_be_judged_is_noted_and_nothing_passes() {
    let healthy = || logs(Release::Of2025).into_iter().filter(|(name, _)| !name.contains('3'));
    assert_eq!(imported(healthy()).0["verdict"], "Passed");
    let whole = section(Release::Of2025, "sendrecv_perf", [(0, 0x9d), (3, 0x9d)], 2.0);
    let tail = whole[whole.find("#  Rank  1").unwrap()..].to_owned();
    let (report, text) = imported(healthy().chain([("tail.log".to_owned(), tail)]));
    assert_eq!(json!([report["verdict"], report["failedPairs"]]), json!(["Inconclusive", []]));
    assert_says(&text, "1 run in logs/inner/tail.log could not be judged: Rank lines are missing");
}

#[test]
fn what_cannot_be_read_in_a_folder_is_named_and_the_rest_is_judged() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let set_mode =
        |name: &str, mode| fs::set_permissions(path(name), fs::Permissions::from_mode(mode)).unwrap();
    for (name, text) in logs(Release::Of2025) {
        fs::write(path(&name), text).unwrap();
        set_mode(&name, 0o644);
    }
    fs::create_dir(path("private")).unwrap();
    symlink("gone", path("dangling")).unwrap();
    symlink("loop", path("loop")).unwrap();
    for (name, mode) in [(".", 0o755), ("private", 0), ("0-1.log", 0)] {
        set_mode(name, mode);
    }
    // Root reads everything, and another user may not reach the binary by its path.
    let mut command = Command::new("/proc/self/fd/0");
    command.args(["probe", "import"]).arg(folder.path()).stdin(fs::File::open(BINARY).unwrap());
    if rustix::process::geteuid().is_root() {
        command.uid(65532);
    }
    let output = command.output().unwrap();
    set_mode("private", 0o700);
    let [text, said] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    for cause in ["private: Permission", "0-1.log: Permission", "dangling: No such", "loop: Too many"] {
        assert_says(&said, cause);
    }
    assert_says(&text, "4 paths could not be read");
    assert_says(&text, "SlowNode: node3");
}

#[test]
fn a_path_with_no_result_is_refused_with_the_reason() {
    let folder = tempfile::tempdir().unwrap();
    let refusal = |name: &str, bytes: Option<&[u8]>| {
        bytes.inspect(|bytes| fs::write(folder.path().join(name), bytes).unwrap());
        ends_with(1, probe(&["import", name]).current_dir(&folder))
    };
    assert_says(&refusal(".", None), "no file in it holds a result");
    assert_says(&refusal("absent.log", None), "absent.log: No such file");
    assert_says(&refusal("empty.log", Some(b"")), "empty.log: it is empty");
    assert_says(
        &refusal("table.txt", Some(b"1 2 3\n4 5 6\n")),
        "not the output of nccl-tests, perftest or NetPIPE",
    );
    assert_says(&refusal("logs.tar.xz", Some(b"\xfd7zXZ\0")), "unpack it first");
    assert_says(&refusal("np.out", Some(b"1 0.381470 0.00002\nwhat\n1 0.381470 0.00002\n")), "line 2");
    fs::File::create(folder.path().join("huge.log")).unwrap().set_len(1 << 30).unwrap();
    symlink(Path::new("."), folder.path().join("loop")).unwrap();
    assert_says(&refusal("huge.log", None), "larger than 256 MiB");
    assert_says(&refusal("loop", None), "no file in it holds a result");
}

#[test]
fn failed_runs_too_few_links_and_wrong_sums_are_never_healthy_and_report_keeps_them() {
    let whole = |node| section(Release::Of2025, "sendrecv_perf", [(node - 1, 0x9d), (node, 0x9d)], 20.0);
    let failed = |other| whole(other).split_once("     1048576").unwrap().0.to_owned();
    let healthy = |count| Vec::from_iter((1..=count).map(whole));
    for (logs, health, words) in [
        (healthy(5), "Healthy", "no slow link or node was found"),
        (healthy(2), "Unknown", "not known to be healthy"),
        (vec![failed(1), failed(2)], "Unknown", "nothing was measured"),
        ((2..16).map(failed).chain([whole(1)]).collect(), "Unknown", "and 14 runs failed"),
        (
            [healthy(5), vec![whole(6).replace(": 0 OK", ": 3 FAILED")]].concat(),
            "Faulty",
            "results were wrong",
        ),
    ] {
        let (report, text) = imported(logs.iter().enumerate().map(|(n, log)| (format!("{n}.log"), log)));
        assert_eq!(report["health"], health, "{text}");
        assert_says(&text, words);

        let again = Report::from_json(report.to_string().as_bytes()).unwrap();
        assert_eq!(serde_json::to_value(&again).unwrap(), report);
        assert_eq!(again.to_html().contains(r#"id="verdict" class="good""#), health == "Healthy");
    }
}
