//! One job, and all the outputs that tell of it.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use ncclscope_e2e::{Run, Store, built, dashboard_queries, free_port, wait_for};
use serde_json::{Value, json};

use crate::installation::Installation;
use crate::job::Job;
use crate::tenant::{Tenant, condition, worker};

const NAMESPACE: &str = "agreed";

fn scraping(installation: &Installation) -> Result<Store> {
    let operator = installation.operator.as_ref().context("stopped")?;
    let authorization = json!({"credentials": operator.token()?});
    let url = format!("http://{}/v1/targets", operator.address());
    let discovery = json!({"url": url, "refresh_interval": "1s", "authorization": authorization});
    let job = |name: &str| {
        let only = json!([{"source_labels": ["job"], "regex": name, "action": "keep"}]);
        json!({"job_name": name, "http_sd_configs": [discovery], "relabel_configs": only})
    };
    let mut jobs = ["ncclscope-agent", "ncclscope-operator"].map(job);
    jobs[1]["authorization"] = authorization.clone();
    Store::prometheus(free_port()?, &json!({"global": {"scrape_interval": "1s"}, "scrape_configs": jobs}))
}

fn start(tenant: &Tenant, uid: &str, recording: &str) -> Result<Job> {
    let pod = |rank| {
        let mut pod = worker("llama", &format!("{uid}{rank}"));
        pod["metadata"]["ownerReferences"][0]["uid"] = json!(uid);
        pod["spec"]["nodeName"] = json!(format!("node{rank}"));
        pod
    };
    Job::replay(tenant, recording, &[0, 1, 2, 3].map(pod))
}

/// What `report --prometheus` prints, its JSON and its page.
fn report(store: &Store) -> Result<(String, Value, String)> {
    let folder = tempfile::tempdir()?;
    let write = |name: &str| -> Result<(String, String)> {
        let mut command = Command::new(built("ncclscope")?);
        command.args(["report", "--prometheus", &store.url(), "-n", NAMESPACE, "--job=llama", "-o"]);
        Ok((command.arg(folder.path().join(name)).run()?, fs::read_to_string(folder.path().join(name))?))
    };
    let (printed, json) = write("report.json")?;
    Ok((printed, serde_json::from_str(&json)?, write("report.html")?.1))
}

#[test]
fn a_killed_hang_has_one_health_and_cost_everywhere_and_is_not_the_next_jobs() -> Result<()> {
    let installation = Installation::start(&[])?;
    let spec = json!({"detection": {"stalls": {"after": "5s"}}, "prometheus": {"interval": "1s"}});
    let tenant = Tenant::with_profile(&installation, NAMESPACE, spec)?;
    let store = scraping(&installation)?;
    let job = start(&tenant, "first", "ddp-stall")?;
    let status = tenant.status_when("it hangs", |status| status["findings"][0]["kind"] == "Hang")?;
    job.signal_trainers("KILL")?;

    let headline = status["worstFinding"].as_str().context("no worst finding")?;
    let table = tenant.kubectl(&["get", "ncclprofile"]).run()?;
    assert!(
        headline.starts_with("Hang rank ") && table.contains(headline) && table.contains("Faulty"),
        "{table}"
    );
    assert_eq!(tenant.event("Job", "Hang")?["involvedObject"]["uid"], "first");
    let value =
        |query: &str| -> Result<f64> { Ok(store.instant(query, None)?.first().context("none yet")?.value()) };
    let lost = wait_for("the cost to stop growing", || {
        let series = "ncclscope_finding_lost_seconds";
        value(&format!("({series} == {series} offset 3s) and on () count(ncclscope_processes == 0) == 4"))
    })?;
    assert_eq!(value(r#"ncclscope_job_health{health="Faulty"}"#)?, 1.0);
    let choices = [("namespace", NAMESPACE), ("job_kind", "Job"), ("job_name", "llama")];
    let (of_job, of_fleet) =
        (ncclscope_dashboards::any_job_dashboard(), ncclscope_dashboards::fleet_dashboard());
    for queries in [dashboard_queries(&of_job, &choices), dashboard_queries(&of_fleet, &[])] {
        let costs = queries.iter().find(|it| it.name.contains("/Lost to findings/")).context("no panel")?;
        assert!((value(&costs.expression)? * 3600.0 - 4.0 * lost).abs() < 0.01, "{}", costs.expression);
    }
    (0..4).try_for_each(|rank| tenant.delete(&format!("pod/first{rank}")))?;
    drop(job);

    let status = tenant.status_when("it has finished", |status| status["jobs"][0]["phase"] == "Finished")?;
    let (printed, json, page) = report(&store)?;
    let gist = |health: &Value, it: &Value| {
        json!([health, it["id"], it["at"], it["until"], it["lostSeconds"].as_f64()])
    };
    let hang = &status["findings"][0];
    assert_eq!(
        gist(&status["jobs"][0]["health"], hang),
        json!(["Faulty", hang["id"], hang["at"], null, lost])
    );
    assert_eq!(gist(&json["health"], &json["findings"][0]), gist(&json!("Faulty"), hang));
    assert!(printed.starts_with("The job hung") && printed.contains(&headline["Hang ".len()..]), "{printed}");
    let cost = format!("It cost the job {}.", ncclscope_model::words::time(lost));
    assert!(page.contains(">Faulty<") && page.contains(&cost), "{cost}");
    let mut watch = Command::new(built("ncclscope")?);
    let watched = watch
        .args(["watch", "--once", "-n", NAMESPACE])
        .env("KUBECONFIG", installation.kube().kubeconfig())
        .run()?;
    assert!(
        watched.contains("Finished\t4 ranks on 4 nodes, Faulty") && watched.contains("until the job ended"),
        "{watched}"
    );

    let _job = start(&tenant, "second", "moe-healthy")?;
    wait_for("the report to be of the new job alone", || {
        let (_, json, _) = report(&store)?;
        ensure!(
            json["findings"] == json!([]) && json["health"] == "Healthy",
            "{} {}",
            json["findings"],
            json["notes"]
        );
        ensure!(json["job"]["ids"].to_string().contains(r#""second""#), "{}", json["job"]);
        Ok(())
    })
}

/// The recording's wires carry 2 Gbit/s, so however busy this machine is, all fall short of the profile's rate.
#[test]
fn switching_a_profile_off_closes_its_findings_and_leaves_their_job_unknown() -> Result<()> {
    let installation = Installation::start(&[])?;
    let spec = json!({"detection": {"links": {"slowFor": "2s", "expected": [{"ratePerGPU": "400G"}]}}});
    let tenant = Tenant::with_profile(&installation, NAMESPACE, spec)?;
    let _job = Job::start(&tenant, "ddp-recovers")?;
    tenant.status_when("a link is slow", |status| status["health"] == "Faulty")?;
    tenant
        .kubectl(&["patch", "ncclprofile/all", "--type=merge", r#"--patch={"spec": {"mode": "Off"}}"#])
        .run()?;

    let status = tenant.status_when("it is unknown", |status| status["health"] == "Unknown")?;
    assert_eq!(
        json!([status["findings"][0]["endUnseen"], status["totals"]["openFindings"]]),
        json!([true, 0])
    );
    assert_eq!(condition(&status, "Degraded")["status"], "Unknown");
    let metrics = installation.http("/metrics")?;
    assert!(
        !metrics.contains("ncclscope_finding_open{")
            && metrics.contains(r#"health="Unknown",reason="switched_off"}"#)
    );
    Ok(())
}
