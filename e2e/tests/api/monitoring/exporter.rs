//! Stands in for dcgm-exporter, and for the exporters of NCCL Inspector's and Mosaic's metrics.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::time::Instant;

use anyhow::Result;

/// Of the pods `inspected0` to `inspected3`, the one that the others wait for.
pub(super) const LATE_POD: &str = "inspected2";
/// The pod that has every metric of both profilers.
pub(super) const BUSY_POD: &str = "either0";

/// Serves until the process ends. DCGM knows of one GPU in each of `pods`, and of one in another namespace.
pub(super) fn start(namespace: &'static str, pods: [&'static str; 2]) -> Result<SocketAddr> {
    serve(move |seconds| {
        [dcgm(namespace, pods), inspector(seconds), mosaic(seconds)].concat().join("\n") + "\n"
    })
}

/// Answers each request with the page for so many seconds from now.
pub(super) fn serve(page: impl Fn(f64) -> String + Send + 'static) -> Result<SocketAddr> {
    let (listener, began) = (TcpListener::bind("127.0.0.1:0")?, Instant::now());
    let address = listener.local_addr()?;
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let page = page(began.elapsed().as_secs_f64());
            let _ = stream.read(&mut [0; 4096]);
            let _ = write!(stream, "HTTP/1.0 200 OK\r\nContent-Type: text/plain\r\n\r\n{page}");
        }
    });
    Ok(address)
}

fn dcgm(namespace: &str, [first, second]: [&str; 2]) -> Vec<String> {
    let gpus = [(namespace, first, 90), (namespace, second, 80), ("other", first, 10)];
    let lines = ["DEV_GPU_UTIL", "PROF_PIPE_TENSOR_ACTIVE", "DEV_FB_USED"].map(|metric| {
        gpus.map(|(namespace, pod, value)| {
            format!(r#"DCGM_FI_{metric}{{UUID="GPU-{value}",namespace="{namespace}",pod="{pod}"}} {value}"#)
        })
    });
    lines.concat()
}

fn inspector(seconds: f64) -> Vec<String> {
    let mut lines = Vec::new();
    let mut add = |host: &str, nodes, operation, microseconds: f64| {
        let (label, bandwidth, time) = match operation {
            "Send" | "Recv" => ("p2p_operation", "p2p_bus", "p2p"),
            _ => ("collective", "bus", "collective"),
        };
        let labels = format!(
            r#"node="{host}",gpu="GPU0",n_nodes="{nodes}",nranks="4",{label}="{operation}",message_size="8-9MB""#
        );
        lines.push(format!("nccl_{bandwidth}_bandwidth_gbs{{{labels}}} 7"));
        lines.push(format!("nccl_{time}_exec_time_microseconds{{{labels}}} {}", microseconds + seconds));
    };
    for host in (0..4).map(|n| format!("inspected{n}")) {
        add(&host, 4, "AllReduce", if host == LATE_POD { 20e3 } else { 60e3 });
    }
    for operation in ["Send", "Recv", "ReduceScatter", "AllReduce", "AllGather"] {
        [1, 2].into_iter().for_each(|nodes| add(BUSY_POD, nodes, operation, 1e3));
    }
    lines
}

fn mosaic(seconds: f64) -> Vec<String> {
    let labels = format!(r#"hostname="{BUSY_POD}",source_rank="0",dest_rank="1",channel="0""#);
    let histograms = [
        "rank_rate_MB_per_second",
        "rank_latency_microseconds",
        "collective_time_microseconds",
        "transfer_time_microseconds",
    ];
    let series = histograms
        .into_iter()
        .flat_map(|name| [(format!("{name}_sum"), 250.0), (format!("{name}_count"), 1.0)]);
    let series = series.chain([("collective_bytes_total".into(), 1e6)]);
    series.map(|(name, rate)| format!("nccl_profiler_{name}{{{labels}}} {}", rate * seconds)).collect()
}
