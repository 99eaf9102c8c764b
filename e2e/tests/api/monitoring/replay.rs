//! Replayed jobs, which a real Prometheus and a real VictoriaMetrics find through the operator and scrape.

use std::collections::BTreeMap;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use ncclscope_e2e::{Query, Run, Store, built, dashboard_queries, free_port, wait_for};
use ncclscope_prometheus::Series;
use serde_json::{Value, json};

use super::exporter::{self, BUSY_POD, LATE_POD};
use crate::installation::{Installation, NAME};
use crate::job::Job;
use crate::provisioning::dashboard_in;
use crate::tenant::{Tenant, condition, gpu_pod, items, worker};

const NAMESPACE: &str = "watched";
/// Of the job that replays `fsdp-mild-link`. Its neighbour's name differs only in what a careless query would lose.
const ODD: &str = "\"}\n$x[[y]]\\訓練";
const NEIGHBOUR: &str = "\"}\n$y[[y]]\\訓練";

/// A fault that is there from the start has no cost. `agreement` has one that does.
const COSTS: &str = "/Lost to findings";

/// Panels that these jobs may have nothing for. The others of their kind differ in one label, and a latency is withheld
/// when a busy machine leaves the clocks uncertain.
const EMPTY: [&str; 13] = [
    COSTS,
    "Send by size/Bus bandwidth within a node",
    "Send by size/Time within a node",
    "Recv by size/Bus bandwidth within a node",
    "Recv by size/Time within a node",
    "ReduceScatter by size/Bus bandwidth within a node",
    "ReduceScatter by size/Time within a node",
    "AllGather by size/Bus bandwidth within a node",
    "AllGather by size/Time within a node",
    "Other operations by size/Bus bandwidth within a node",
    "Other operations by size/Time within a node",
    "Latency and channels/Link latency",
    "RDMA NICs/",
];

/// No fault here has a cost, and whether one is a NIC's or a link's depends on when each link is timed. Those panels
/// differ from the switches' in one label.
const EMPTY_IN_THE_FLEET: [&str; 7] = [
    "Over time/Lost to findings",
    "Fabric/Faults now/D",
    "Fabric/Worst switches/B",
    "Fabric/Worst NICs",
    "Fabric/Worst links",
    "Fabric/GPUs behind bad NICs",
    "Fabric/GPUs behind bad links",
];

/// By query, what it gave for any of some dashboards.
type Answers = BTreeMap<String, Vec<Series>>;
type Expectation<'a> = &'a dyn Fn(&[Series]) -> bool;

fn member(job: &str, name: &str, node: usize) -> Value {
    let mut pod = gpu_pod(name);
    pod["metadata"]["annotations"] = json!({"kueue.x-k8s.io/pod-group-name": job});
    pod["spec"]["nodeName"] = json!(format!("node{node}"));
    pod
}

fn run_guest(tenant: &Tenant, job: &str, name: &str, plugin: &str) -> Result<()> {
    let mut pod = worker(job, name);
    pod["spec"]["containers"][0]["env"] = json!([{"name": "NCCL_PROFILER_PLUGIN", "value": plugin}]);
    tenant.create(&pod, &[])?;
    tenant.set_status(&format!("pod/{name}"), json!({"phase": "Running"}))
}

fn job<'a>(status: &'a Value, name: &str) -> &'a Value {
    items(&status["jobs"]).iter().find(|job| job["name"] == name).unwrap_or(&Value::Null)
}

fn straggler(status: &Value) -> Option<&Value> {
    items(&status["findings"]).iter().find(|finding| finding["job"]["name"] == "inspected")
}

/// Waits until each query has given a number at some time, but for those of the panels in `empty`.
fn answers(store: &Store, queries: &[Query], since: Timestamp, empty: &[&str]) -> Result<Answers> {
    let mut answers = Answers::new();
    wait_for("every query to have an answer", || {
        let open: Vec<_> =
            queries.iter().filter(|query| answers.get(&query.name).is_none_or(Vec::is_empty)).collect();
        for query in open {
            let all = store.range(&query.expression, since, Timestamp::now())?;
            let numbers =
                all.into_iter().filter(|series| series.samples.iter().any(|(_, value)| value.is_finite()));
            answers.entry(query.name.clone()).or_default().extend(numbers);
        }
        let is_awaited =
            |name: &&String| answers[*name].is_empty() && !empty.iter().any(|panel| name.starts_with(panel));
        let awaited: Vec<_> = answers.keys().filter(is_awaited).collect();
        ensure!(awaited.is_empty(), "{awaited:#?}");
        Ok(())
    })?;
    Ok(answers)
}

fn most(series: &[Series]) -> f64 {
    series.iter().flat_map(|series| &series.samples).map(|(_, value)| *value).fold(f64::NAN, f64::max)
}

fn labelled<'a>(series: &'a [Series], labels: [&str; 2]) -> Vec<[&'a str; 2]> {
    series.iter().map(|series| labels.map(|label| series.label(label))).collect()
}

/// One test, because the installation, the stores and the replays take most of its time.
#[test]
fn jobs_are_scraped_once_fill_their_dashboards_and_are_read_back() -> Result<()> {
    let [first_port, second_port] = [free_port()?, free_port()?];
    let reading = |port| {
        format!("--set=prometheus.query.url=127.0.0.1:{port}/,prometheus.query.interval=1s,clusterName=east")
    };
    let mut installation = Installation::start(&[&reading(first_port)])?;
    // The recordings' wires fall short of this rate however busy the machine is.
    let detection = json!({"links": {"slowFor": "2s", "expected": [{"ratePerGPU": "400G"}]}, "stragglers": {"slowFor": "1s"}});
    let spec = json!({"detection": detection, "prometheus": {"interval": "1s"}});
    let tenant = Tenant::with_profile(&installation, NAMESPACE, spec)?;

    let _deaf = tenant.run_pod(&worker("deaf", "deaf0"))?;
    (0..4).try_for_each(|n| run_guest(&tenant, "inspected", &format!("inspected{n}"), "inspector"))?;
    run_guest(&tenant, "either", BUSY_POD, "$(PROFILER)")?;
    let status =
        tenant.status_when("Prometheus is missed", |status| job(status, "deaf")["scrape"] == "Unknown")?;
    assert!(
        condition(&status, "Scraped")["message"].to_string().contains("Connection refused"),
        "{status:#}"
    );

    let operator = installation.operator.as_ref().context("stopped")?;
    let (discovery, token) =
        (format!("http://{}/v1/targets", operator.address()), operator.token()?.to_owned());
    let others = json!({
        "targets": [exporter::start(NAMESPACE, ["odd1", BUSY_POD])?],
        "labels": {"namespace": "monitoring", "pod": "exporter", "node": "node9"},
    });
    let configuration = |mut discovery: Value| {
        discovery["authorization"] = json!({"credentials": token});
        let only = |job: &str| json!([{"source_labels": ["job"], "regex": job, "action": "keep"}]);
        let jobs = [
            json!({"job_name": "ncclscope", "http_sd_configs": [discovery], "relabel_configs": only("ncclscope-agent")}),
            json!({
                "job_name": "ncclscope-operator",
                "authorization": discovery["authorization"],
                "http_sd_configs": [discovery],
                "relabel_configs": only("ncclscope-operator"),
            }),
            json!({"job_name": "others", "static_configs": [others]}),
        ];
        json!({"global": {"scrape_interval": "1s"}, "scrape_configs": jobs})
    };
    let mut scraping = configuration(json!({"url": discovery, "refresh_interval": "1s"}));
    let prometheus = Store::prometheus(free_port()?, &scraping)?;
    // OpenShift gives each target its pod's namespace, and honours no series' own. This is the store that is read back.
    let relabelings = scraping["scrape_configs"][1]["relabel_configs"].as_array_mut().context("no list")?;
    relabelings.push(json!({"target_label": "namespace", "replacement": NAME}));
    let openshift = Store::prometheus(first_port, &scraping)?;
    let victoria = Store::victoria_metrics(second_port, &configuration(json!({"url": discovery})))?;

    let since = Timestamp::now();
    let replay = |job, prefix, recording, nodes: &[usize]| {
        let pods =
            nodes.iter().enumerate().map(|(rank, node)| member(job, &format!("{prefix}{rank}"), *node));
        Job::replay(&tenant, recording, &pods.collect::<Vec<_>>())
    };
    let _jobs = [
        replay("pipeline", "stage", "pipeline-healthy", &[0, 1, 2, 3, 4, 5, 6, 7])?,
        replay(ODD, "odd", "fsdp-mild-link", &[0, 1, 2])?,
        replay(NEIGHBOUR, "local", "one-node-straggler", &[0; 4])?,
        replay("experts", "expert", "moe-healthy", &[0, 1, 2, 3])?,
    ];

    let status = tenant.status_when("each job is judged", |status| {
        let are_up = [ODD, NEIGHBOUR, "pipeline", "inspected", "either"]
            .map(|name| job(status, name)["scrape"] == "Up");
        are_up == [true; 5] && job(status, "deaf")["scrape"] == "Down" && straggler(status).is_some()
    })?;
    assert_eq!(
        [&condition(&status, "Scraped")["status"], &condition(&status, "Scraped")["reason"]],
        ["False", "TargetDown"]
    );
    let late = straggler(&status).unwrap().clone();
    assert_eq!([&late["kind"], &late["at"]["pod"]], ["Straggler", LATE_POD]);

    let dashboards: Vec<_> = tenant.provisioned("configmaps", 7)?.iter().map(dashboard_in).collect();
    let of_jobs = |names: &[&str]| -> Vec<_> {
        let is_theirs = |dashboard: &&Value| {
            names.iter().any(|name| job(&status, name)["dashboardUID"] == dashboard["uid"])
        };
        dashboards.iter().filter(is_theirs).flat_map(|dashboard| dashboard_queries(dashboard, &[])).collect()
    };
    let choices =
        [("cluster", "east"), ("namespace", NAMESPACE), ("job_kind", "PodGroup"), ("job_name", ODD)];
    let [fleet, any_job] = [
        dashboard_queries(&ncclscope_dashboards::fleet_dashboard(), &[]),
        dashboard_queries(&ncclscope_dashboards::any_job_dashboard(), &choices),
    ];
    for store in [&prometheus, &victoria] {
        answers(store, &of_jobs(&[ODD, NEIGHBOUR, "pipeline", "experts", "deaf"]), since, &EMPTY)?;
        until(store, &of_jobs(&["pipeline"]), since, "Pipeline stages/Stages/A", &|series| {
            let stages = [["0", "0-1"], ["1", "2-3"], ["2", "4-5"], ["3", "6-7"]];
            stages.iter().all(|stage| labelled(series, ["stage", "ranks"]).contains(stage))
        })?;
        check_the_odd_job(store, &of_jobs(&[ODD]), since)?;
        check_the_fleet(
            &answers(store, &fleet, since, &EMPTY_IN_THE_FLEET)?,
            &job(&status, "deaf")["dashboardUID"],
        );
        let guests = answers(store, &of_jobs(&["inspected", "either"]), since, &[COSTS])?;
        assert_eq!(most(&guests["Links, by Mosaic/Slowest senders/A"]).round(), 250.0);
        assert_eq!(most(&guests["GPUs/GPU use/C"]), 80.0);
        let menus: Vec<_> = any_job.iter().filter(|it| it.name.starts_with("Menus")).cloned().collect();
        let menus = answers(store, &menus, since, &[])?;
        assert_eq!(labelled(&menus["Menus/Cluster/A"], ["cluster", ""]), [["east", ""]]);
        assert!(labelled(&menus["Menus/Job/A"], ["job_name", ""]).contains(&[ODD, ""]));
        check_the_odd_job(store, &any_job, since)?;
        for query in
            super::importable_dashboards()?.iter().flat_map(|dashboard| dashboard_queries(dashboard, &[]))
        {
            store.instant(&query.expression, None)?;
        }
    }

    check_the_odd_job(&openshift, &of_jobs(&[ODD]), since)?;
    check_openshift(&openshift, &fleet, since)?;
    let odd = dashboards.iter().find(|it| it["uid"] == job(&status, ODD)["dashboardUID"]).context("none")?;
    check_the_node_menu(&prometheus, &dashboard_queries(odd, &[("node", "node0")]), since)?;

    drop((prometheus, openshift));
    let status =
        tenant.status_when("Prometheus is down", |status| job(status, ODD)["scrape"] == "Unknown")?;
    assert_eq!(straggler(&status), Some(&late));

    // The new leader has another port, at which nothing scrapes it.
    installation.helm_upgrade(&[&reading(second_port), "--force-conflicts"])?;
    installation.start_operator()?;
    let status = tenant.status_when("VictoriaMetrics is read", |status| {
        job(status, "inspected")["scrape"] == "Up"
            && job(status, ODD)["scrapeMessage"].to_string().contains("the operator: ")
    })?;
    assert_eq!(straggler(&status), Some(&late));
    Ok(())
}

/// Waits until what the query of this name has given so far is as it should be.
fn until(
    store: &Store,
    queries: &[Query],
    since: Timestamp,
    name: &str,
    holds: Expectation<'_>,
) -> Result<()> {
    let query = queries.iter().find(|query| query.name == name).context("no such query")?;
    wait_for(name, || {
        let series = store.range(&query.expression, since, Timestamp::now())?;
        ensure!(holds(&series), "{series:?}");
        Ok(())
    })
}

/// Three ranks in a ring, on wires of 4 Gbit/s.
fn check_the_odd_job(store: &Store, queries: &[Query], since: Timestamp) -> Result<()> {
    let ask = |name: &str, holds: Expectation<'_>| until(store, queries, since, name, holds);
    let ring = [["node0", "node1"], ["node1", "node2"], ["node2", "node0"]];
    let has_the_ring =
        |series: &[Series], ends| ring.iter().all(|link| labelled(series, ends).contains(link));
    ask("/Ranks/A", &|series| most(series) == 3.0)?;
    ask("/Processes/A", &|series| most(series) == 3.0)?;
    ask("/Findings/A", &|series| {
        series.iter().any(|it| it.label("kind") == "SlowLink" && it.label("message").contains("bit/s"))
    })?;
    ask("Links/Worst links/A", &|series| {
        has_the_ring(series, ["from_node", "to_node"]) && (1e9..1e10).contains(&most(series))
    })?;
    ask("Links/Senders by receivers/A", &|series| has_the_ring(series, ["from", "to"]))?;
    ask("Who waits for whom/Waited for/A", &|series| series.len() == 3)?;
    ask("AllGather by size/Bus bandwidth over the network/A", &|series| (5e7..1e9).contains(&most(series)))?;
    ask("GPUs/GPU use/A", &|series| most(series) == 90.0)
}

/// With node0 chosen.
fn check_the_node_menu(store: &Store, queries: &[Query], since: Timestamp) -> Result<()> {
    let ask = |name: &str, holds: Expectation<'_>| until(store, queries, since, name, holds);
    ask("Menus/Node/A", &|series| series.len() == 3)?;
    ask("Who waits for whom/Waited for/A", &|series| labelled(series, ["node", ""]) == [["node0", ""]])?;
    for panel in ["Links/Worst links/A", "Links/Slowest links/A"] {
        ask(panel, &|series| {
            let links = labelled(series, ["from_node", "to_node"]);
            links.iter().all(|ends| ends.contains(&"node0"))
                && [["node0", "node1"], ["node2", "node0"]].iter().all(|link| links.contains(link))
        })?;
    }
    Ok(())
}

/// The fleet and a report have the job's findings under its own namespace.
fn check_openshift(store: &Store, fleet: &[Query], since: Timestamp) -> Result<()> {
    until(store, fleet, since, "/Jobs of unknown health/A", &|series| {
        labelled(series, ["namespace", "job_name"]).contains(&[NAMESPACE, "deaf"])
    })?;
    let folder = tempfile::tempdir()?;
    let mut report = Command::new(built("ncclscope")?);
    report.args(["report", "--prometheus", &store.url(), "--namespace", NAMESPACE, "--job", ODD]);
    report.args(["--output", "job.json"]).current_dir(&folder).run()?;
    let report: Value = serde_json::from_slice(&std::fs::read(folder.path().join("job.json"))?)?;
    assert!(items(&report["findings"]).iter().any(|it| it["kind"] == "SlowLink"), "{}", report["notes"]);
    Ok(())
}

fn check_the_fleet(answers: &Answers, deaf_jobs_dashboard: &Value) {
    let silent = labelled(&answers["/Jobs of unknown health/A"], ["job_name", "dashboard_uid"]);
    assert!(silent.iter().any(|[name, uid]| *name == "deaf" && deaf_jobs_dashboard == uid), "{silent:?}");
    assert_eq!(labelled(&answers["/Clusters/A"], ["cluster", ""]), [["east", ""]]);
    let offenders = labelled(&answers["Over time/Nodes that offend again and again/A"], ["cluster", "node"]);
    assert!(offenders.contains(&["east", "node0"]), "{offenders:?}");
    let switches = labelled(&answers["Fabric/Worst switches/C"], ["cluster", "place"]);
    assert_eq!(switches, [["east", "the whole fabric"]]);
}
