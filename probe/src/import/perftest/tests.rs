use itertools::Itertools;

use crate::Verdict;
use crate::import::tests::{blamed, import, judged, pairs, parse};
use crate::words::rate;

/// A node, and the number of its NIC.
type Port = (u8, u8);

/// What a client prints of `ib_write_bw --report_gbits` over InfiniBand.
fn client((own, nic): Port, (other, other_nic): Port, gigabits: f64) -> String {
    format!(
        "-----------\n          RDMA_Write BW Test\n Dual-port       : OFF  Device         : mlx5_{nic}\n \
         Number of qps   : 1  Transport type : IB\n Connection type : RC  Using SRQ      : OFF\n TX depth        : 128\n \
         Link type       : IB\n-----------\n local address: LID 0x{own}{nic} QPN 0x0129 PSN 0x5c1e\n \
         remote address: LID 0x{other}{other_nic} QPN 0x012a PSN 0x77b0\n-----------\n \
         #bytes     #iterations    BW peak[Gb/sec]    BW average[Gb/sec]   MsgRate[Mpps]\n \
         65536      5000           399.00             {gigabits:.2}     {:.6}\n-----------\n",
        gigabits / 524.288
    )
}

/// The other end of [`client`]'s run.
fn server(client_port: Port, own: Port, gigabits: f64) -> String {
    client(own, client_port, gigabits).replace(" TX depth        : 128\n", "")
}

fn latency(own: Port, other: Port, microseconds: f64) -> String {
    let head = client(own, other, 0.0).split_once(" #bytes").unwrap().0.replace("BW", "Latency");
    format!(
        "{head} #bytes #iterations  t_min[usec]  t_max[usec]  t_typical[usec]  t_avg[usec]  t_stdev[usec]\n \
         2  1000  1.01  99.50  {microseconds:.2}  3.25  0.04\n"
    )
}

/// 100 Gbit/s, with the average in this unit.
fn json(average: f64) -> String {
    format!(
        "{{\n\"test_info\": {{\n\"test\": \"RDMA_Write_BW_Test\",\n\"Device\": \"mlx5_0\",\n\"Number_of_qps\": 1,\n\
         \"Connection_type\": \"RC\",\n\"TX_depth\": 128,\n\"Link_type\": \"IB\"\n}},\n\"results\": {{\n\"MsgSize\": 65536,\n\
         \"n_iterations\": 5000,\n\"BW_peak\": 0.00,\n\"BW_average\": {average:.2},\n\"MsgRate\": 0.190735\n}}\n}}\n"
    )
}

pub(in crate::import) fn samples() -> [String; 3] {
    [client((1, 0), (2, 0), 100.0), latency((1, 0), (2, 0), 2.0), json(100.0)]
}

/// Each run's ends, and its rate or its failure.
fn readings(file: &str, text: &str) -> Vec<String> {
    let runs = parse(file, text).unwrap().into_iter().map(|run| {
        let outcome = run.failure.unwrap_or_else(|| rate(run.bits_per_second.unwrap() as f64));
        format!("{}: {outcome}", run.ranks.iter().map(|it| it.port_name()).join(" to "))
    });
    runs.collect()
}

#[test]
fn every_form_of_one_result_gives_one_rate() {
    let text = client((1, 0), (2, 0), 100.0);
    let in_bytes = |unit| text.replace("Gb/sec", unit).replace("100.00", "11920.93");
    let table = &text[text.find(" #bytes").unwrap()..];
    let row = table.lines().nth(1).unwrap();
    let forms = [
        in_bytes("MB/sec"),
        in_bytes("MiB/sec"),
        table.to_owned(),
        text.replace("#iterations", "#sl #iterations").replace("5000", "3 5000"),
        text.replace(
            row,
            &[&row.replace("100.00", "9.00"), row, &row.replace("100.00", "150.00")].join("\n"),
        ),
        text.replace(
            row,
            &format!(" 2 5000 0.09 0.081234 5.077125\nConflicting CPU frequency values\n{row}"),
        ),
        format!("{text} Local results:\n{0} Remote results:\n{0}", table.replace("100.00", "50.00")),
        text.lines().zip(10..).map(|(line, second)| format!("03:04:{second}: {line}\n")).collect(),
        json(100.0),
        json(11920.93),
        json(11920.93).replace('"', "").replace("TX_depth", "TX_depth "),
        json(100.0).replace('\n', ""),
    ];
    for text in forms {
        let [run] = &parse("gpu1_gpu2.txt", &text).unwrap()[..] else { panic!("{text}") };
        let reading = (run.nodes(), rate(run.bits_per_second.unwrap() as f64));
        assert_eq!(reading, (vec!["gpu1", "gpu2"], "100 Gbit/s".into()), "{text}");
    }
    assert_eq!(parse("f", &json(100.0)).unwrap()[0].likeness, parse("f", &text).unwrap()[0].likeness);
}

#[test]
fn ends_come_from_the_files_name_or_else_from_their_addresses() {
    let text = client((1, 0), (2, 1), 100.0);
    let gid =
        |host| format!("LID 0000 QPN 1\n GID: 00:00:00:00:00:00:00:00:00:00:255:255:192:00:02:0{host}\n");
    let roce = text.replace("LID 0x10", &gid(1)).replace("LID 0x21", &gid(2));
    for (file, text, ends) in [
        ("ib_write_bw_n1_mlx5_0_to_n2_mlx5_1.client.log", &text, "n1 (mlx5_0) to n2 (mlx5_1)"),
        ("n1_n2.txt", &text, "n1 (mlx5_0) to n2 (LID 0x21)"),
        ("n1_n2_server.txt", &server((1, 0), (2, 1), 100.0), "n1 (LID 0x10) to n2 (mlx5_1)"),
        ("n1_n2.txt", &text.replace("Write", "Read"), "n2 (LID 0x21) to n1 (mlx5_0)"),
        ("n1_n2.json", &json(100.0), "n1 (mlx5_0) to n2 (mlx5_0)"),
        ("out.txt", &text, "LID 0x10 to LID 0x21"),
        ("out.txt", &roce, "192.0.2.1 to 192.0.2.2"),
        ("out.json", &json(100.0), "out.json (sender) to out.json (receiver)"),
    ] {
        assert_eq!(readings(file, text), [format!("{ends}: 100 Gbit/s")]);
    }
}

/// Both directions of all pairs of four nodes, on two rails.
fn runs(is_slow: fn(Port) -> bool) -> impl Iterator<Item = (Port, Port, f64)> {
    let directed = pairs(4).flat_map(|(one, other)| [(one, other), (other, one)]);
    let ports = directed.flat_map(|(from, to)| [0, 1].map(|nic| ((from, nic), (to, nic))));
    ports.map(move |(from, to)| (from, to, if is_slow(from) || is_slow(to) { 180.0 } else { 390.0 }))
}

#[test]
fn a_slow_nic_is_named_from_either_ends_logs_in_either_order_of_hosts() {
    for (write, is_client_first) in [client, server].into_iter().cartesian_product([true, false]) {
        let files = runs(|port| port == (3, 1)).map(|(from, to, gigabits)| {
            let (first, second) = if is_client_first { (from.0, to.0) } else { (to.0, from.0) };
            (format!("rail{}/n{first}_n{second}.log", from.1), write(from, to, gigabits))
        });
        assert_eq!(blamed(&import(files)), ["SlowNode n3 (mlx5_1)"]);
    }
}

#[test]
fn two_slow_nics_of_one_node_and_a_healthy_fabric_are_told_apart() {
    let with = |is_slow| {
        let file =
            |(from, to, rate): (Port, Port, _)| (format!("n{}_n{}", from.0, to.0), client(from, to, rate));
        import(runs(is_slow).map(file))
    };
    let findings = blamed(&with(|(node, _)| node == 2));
    assert!(!findings.is_empty() && findings.iter().all(|it| it.starts_with("SlowNode n2")), "{findings:?}");
    let healthy = judged(&with(|_| false));
    assert_eq!((healthy.verdict, healthy.notes), (Verdict::Passed, Vec::new()));
}

#[test]
fn a_log_of_many_pairs_does_not_take_its_name_for_two_hosts() {
    let text = runs(|port| port == (3, 1)).map(|(from, to, gigabits)| client(from, to, gigabits)).collect();
    assert_eq!(blamed(&import([("rack1_day2.log".to_owned(), text)])), ["SlowNode LID 0x31"]);
}

#[test]
fn runs_that_wrote_at_once_are_read_if_labelled_and_refused_if_not() {
    let [one, other] = [client((1, 0), (2, 0), 100.0), client((3, 0), (4, 0), 50.0)];
    let lines = one.lines().count();
    for lag in 0..lines - 3 {
        let mixed = |labels: [&str; 2]| {
            let timed = |text: &str, label, lag| {
                text.lines().zip(lag..).map(|(line, at)| (at, format!("{label}{line}\n"))).collect_vec()
            };
            timed(&one, labels[0], 0)
                .into_iter()
                .merge_by(timed(&other, labels[1], lag), |a, b| a.0 <= b.0)
                .map(|it| it.1)
                .join("")
        };
        for labels in
            [["n1: ", "n3: "], ["[1,0]<stdout>:", "[1,1]<stdout>:"], ["[pod/a/main] ", "[pod/b/main] "]]
        {
            assert_eq!(readings("f", &mixed(labels)), readings("f", &[&*one, &other].concat()));
        }
        assert!(parse("f", &mixed(["", ""])).is_err_and(|why| why.contains("mixed")), "{}", mixed(["", ""]));
    }
}

#[test]
fn a_run_that_failed_or_was_cut_has_no_rate() {
    let whole = client((1, 0), (2, 0), 100.0);
    let head = whole.split_once(" 65536").unwrap().0;
    let retries = " Completion with error at client\n Failed status 12: wr_id 0 syndrom 0x81\n Failed to complete run_iter_bw";
    let refused = "Couldn't connect to n2:18515\nUnable to open file descriptor for socket connection Unable to init the socket connection\n";
    for (text, outcomes) in [
        (format!("{head}{retries}"), &["Failed status 12: wr_id 0 syndrom 0x81"][..]),
        (format!("{head} 65536 5000 399.00 10.1"), &["the log stops before the first result"]),
        (format!("{whole}{refused}{whole}"), &["100 Gbit/s", "Couldn't connect to n2:18515", "100 Gbit/s"]),
        (format!("{head}{whole}"), &["the log stops before the first result", "100 Gbit/s"]),
    ] {
        let read = readings("n1_n2", &text);
        assert_eq!(read.iter().map(|it| it.split_once(": ").unwrap().1).collect_vec(), outcomes, "{text}");
    }
}

#[test]
fn a_latency_test_counts_with_the_bandwidth_test_of_the_same_ports() {
    let files = pairs(4).flat_map(|(one, other)| {
        let (from, to) = ((one, 0), (other, 0));
        let microseconds = if (one, other) == (2, 3) { 40.0 } else { 2.0 };
        [client(from, to, 390.0), latency(from, to, microseconds)]
            .map(|text| (format!("n{one}_n{other}"), text))
    });
    let import = import(files.chain([("n8_n9".to_owned(), latency((8, 0), (9, 0), 2.0))]));
    let judgement = judged(&import);
    assert_eq!((import.runs.len(), judgement.verdict), (6, Verdict::Inconclusive));
    assert!(
        judgement.notes[0]
            .starts_with("The latency is 40 µs between n2 and n3, where comparable pairs have 2 µs")
    );
    assert!(import.skipped[0].starts_with("n8_n9: a latency test is judged only with"));
}
