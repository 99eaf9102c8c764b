//! A replayed sweep's metrics, out by all three ways at once, to real readers. It needs this tier's tools but no API server.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use ncclscope_e2e::{Run, Store, built, free_port, http, in_checkout, tools, until_dropped, wait_for};
use serde_json::{Value, json};

use crate::tenant::items;

const RANKS: f64 = 4.0;

fn job_name() -> String {
    format!("a\"b\\n\n${{c}}$1 訓練{}", "x".repeat(230))
}

/// It must find nothing but the names that are other profilers'.
pub(crate) fn assert_promtool_accepts(page: &str) -> Result<()> {
    let ours = page.lines().filter(|line| !line.split(' ').take(3).any(|word| word.starts_with("nccl_")));
    let ours: String = ours.map(|line| format!("{line}\n")).collect();
    Command::new(tools("stores")?.join("promtool")).args(["check", "metrics"]).run_with(&ours).map(drop)
}

#[test]
fn a_sweep_is_scraped_written_and_pushed_with_the_bandwidth_that_cuda_measured() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = |name| folder.path().join(name);
    let (_receiver, collector) = start_receiver(folder.path())?;
    let listen = SocketAddr::from((Ipv4Addr::LOCALHOST, free_port()?));
    let mut run = until_dropped(built("ncclscope")?);
    run.args(["run", "--interval=5m", "--compatibility=inspector,mosaic", "--job", &job_name()]);
    run.args([format!("--listen={listen}"), format!("--otlp={collector}")])
        .arg("--textfile")
        .arg(path("text"));
    run.arg("--").arg(built("replay")?).arg(in_checkout("e2e/recordings/sweep")).stdout(Stdio::null());
    for (name, file) in
        [("CERTIFICATE", "tls.crt"), ("CLIENT_CERTIFICATE", "tls.crt"), ("CLIENT_KEY", "tls.key")]
    {
        run.env(format!("OTEL_EXPORTER_OTLP_{name}"), path(file));
    }
    run.env("OTEL_EXPORTER_OTLP_HEADERS", "X-Scope-OrgID=a%2Cb")
        .env("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip");
    let mut run = run.env("OTEL_SERVICE_NAME", "sweep").spawn()?;

    let scraped = wait_for("operations to be scraped", || {
        let page = http(listen, "GET /metrics", "")?;
        ensure!(
            page.contains("ncclscope_operations_total{") && page.contains("ncclscope_job_info{"),
            "{page}"
        );
        Ok(page)
    })?;
    assert_promtool_accepts(&scraped)?;
    // Waiting for it would close its input, and so end it.
    let _input = run.stdin.take();
    assert!(run.wait()?.success());

    let file = fs::read_dir(path("text"))?.next().context("there is no textfile")??;
    let written = fs::read_to_string(file.path())?;
    assert_promtool_accepts(&written)?;
    let (_exporter, prometheus) = scrape_through_node_exporter(&path("text"))?;
    let total =
        |query: &str| prometheus.instant(query, None)?.first().map(|it| it.value()).context("nothing");
    assert_eq!(total("node_textfile_scrape_error")?, 0.0);
    let all = prometheus.instant(r#"{__name__=~"nccl.*"}"#, None)?;
    assert_eq!(all.len(), written.lines().filter(|line| !line.starts_with('#')).count());
    assert!(all.iter().all(|series| series.label("job_name") == job_name()));
    let of_agent = r#"count({__name__=~"nccl.*", __name__!~"nccl_profiler_.*|ncclscope_(job|link|map|finding|data)_.*"})"#;
    assert!(total(of_agent)? / RANKS < 100.0);

    for ((function, bytes), measured) in bus_bandwidths_by_cuda_events()? {
        let class = format!(r#"{{operation="{function}", size="{bytes}"}}"#);
        let ours = total(&format!(
            "sum(ncclscope_sized_operation_bus_bytes_total{class}) / sum(ncclscope_sized_operation_seconds_total{class})"
        ))?;
        println!("{function} of {bytes}: {:.3} of CUDA's", ours / measured);
        assert!((ours / measured - 1.0).abs() < 0.1, "{function} of {bytes}: {ours}, not {measured}");
    }
    assert_last_push_has(&fs::read_to_string(path("pushes"))?, total("sum(ncclscope_operations_total)")?)
}

fn assert_last_push_has(pushes: &str, operations: f64) -> Result<()> {
    let push: Value = serde_json::from_str(pushes.lines().last().context("nothing was pushed")?)?;
    assert_eq!([&push["path"], &push["headers"]["x-scope-orgid"]], ["/v1/metrics", "a,b"]);
    let has = |owner: &Value, key, value: &str| {
        items(&owner["attributes"]).contains(&json!({"key": key, "value": {"stringValue": value}}))
    };
    let resource = &push["request"]["resourceMetrics"][0];
    assert!(has(&resource["resource"], "service.name", "sweep"), "{}", resource["resource"]);
    let metrics = items(&resource["scopeMetrics"]).iter().flat_map(|scope| items(&scope["metrics"]));
    let metrics = BTreeMap::from_iter(metrics.filter_map(|metric| Some((metric["name"].as_str()?, metric))));

    let counter = &metrics["ncclscope_operations_total"]["sum"];
    assert_eq!(
        json!([counter["isMonotonic"], counter["aggregationTemporality"]]),
        json!([true, "AGGREGATION_TEMPORALITY_CUMULATIVE"])
    );
    let points = items(&counter["dataPoints"]);
    assert_eq!(points.iter().filter_map(|point| point["asDouble"].as_f64()).sum::<f64>(), operations);
    assert!(points.iter().all(|point| has(point, "job_name", &job_name())));
    let times = &metrics["ncclscope_operation_duration_seconds"]["histogram"]["dataPoints"][0];
    assert_eq!(items(&times["bucketCounts"]).len(), items(&times["explicitBounds"]).len() + 1);
    assert_eq!(metrics["nccl_profiler_rank_rate"]["unit"], "MB/s");
    assert!(metrics["nccl_bus_bandwidth_gbs"]["gauge"].is_object());
    Ok(())
}

/// By function and size, from 1 MiB up, in bytes a second.
fn bus_bandwidths_by_cuda_events() -> Result<BTreeMap<(String, u64), f64>> {
    let mut times = BTreeMap::<_, Vec<f64>>::new();
    for line in fs::read_to_string(in_checkout("e2e/recordings/sweep/cuda-event-timings.jsonl"))?.lines() {
        let row: Value = serde_json::from_str(line)?;
        let (function, bytes, micros) =
            serde_json::from_value(json!([row["func"], row["bytes"], row["microseconds"]]))?;
        times.entry((function, bytes)).or_default().push(micros);
    }
    times.retain(|(function, bytes): &(String, u64), _| function != "Broadcast" && *bytes >= 1 << 20);
    assert_eq!(times.len(), 3 * 4);
    let bandwidth = |((function, bytes), micros): ((String, u64), Vec<f64>)| {
        let factor = (RANKS - 1.0) / RANKS * if function == "AllReduce" { 2.0 } else { 1.0 };
        let seconds = micros.iter().sum::<f64>() / micros.len() as f64 / 1e6;
        ((function, bytes), factor * bytes as f64 / seconds)
    };
    Ok(times.into_iter().map(bandwidth).collect())
}

/// It leaves `tls.crt`, `tls.key` and `pushes` in the folder. Returns its address too.
fn start_receiver(folder: &Path) -> Result<(Child, String)> {
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout tls.key -out tls.crt \
                   -subj /CN=collector -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false";
    Command::new(tools("api")?.join("openssl")).args(request.split(' ')).current_dir(folder).run()?;
    let mut receiver = until_dropped(tools("otlp")?.join("python"));
    receiver.arg(in_checkout("e2e/tools/otlp_receiver.py")).args(["tls.crt", "tls.key"]).current_dir(folder);
    let receiver = receiver.stdout(File::create(folder.join("pushes"))?).stderr(Stdio::null()).spawn()?;
    let port =
        wait_for("the receiver", || Ok(fs::read_to_string(folder.join("pushes"))?.trim().parse::<u16>()?))?;
    Ok((receiver, format!("https://127.0.0.1:{port}")))
}

fn scrape_through_node_exporter(folder: &Path) -> Result<(Child, Store)> {
    let address = format!("127.0.0.1:{}", free_port()?);
    let mut exporter = until_dropped(tools("stores")?.join("prometheus-node-exporter"));
    exporter.args(["--collector.disable-defaults", "--collector.textfile", "--web.listen-address", &address]);
    let exporter =
        exporter.arg("--collector.textfile.directory").arg(folder).stderr(Stdio::null()).spawn()?;
    let job =
        json!({"job_name": "node", "scrape_interval": "1s", "static_configs": [{"targets": [address]}]});
    let prometheus = Store::prometheus(free_port()?, &json!({"scrape_configs": [job]}))?;
    wait_for("a scrape", || {
        prometheus.instant("node_textfile_scrape_error", None)?.pop().context("none yet")
    })?;
    Ok((exporter, prometheus))
}
