//! Each job's dashboard and scrape configuration.

use anyhow::{Result, ensure};
use ncclscope_e2e::{Run, metrics_token, wait_for};
use ncclscope_server::token;
use serde_json::{Value, json};

use crate::installation::{Installation, NAME, shared};
use crate::tenant::{Tenant, condition, gpu_pod, items, worker};

/// Stands in for prometheus-operator's or grafana-operator's, and checks no field.
pub(crate) fn crd(group: &str, version: &str, kind: &str) -> String {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "names": {"kind": kind, "plural": plural},
            "scope": "Namespaced",
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
        },
    });
    crd.to_string()
}

/// Waits until service discovery lists `count` agents of the tenant.
fn targets(installation: &Installation, path: &str, tenant: &Tenant, count: usize) -> Result<Vec<Value>> {
    wait_for(&format!("{count} targets at {path}"), || {
        let mut groups: Vec<Value> = serde_json::from_str(&installation.http(path)?)?;
        groups.retain(|group| group["labels"]["namespace"] == tenant.namespace);
        ensure!(groups.len() == count, "{groups:#?}");
        Ok(groups)
    })
}

pub(crate) fn dashboard_in(config_map: &Value) -> Value {
    let file = config_map["data"].as_object().and_then(|files| files.values().next()?.as_str());
    serde_json::from_str(file.unwrap()).unwrap()
}

#[test]
fn running_agents_are_listed_for_prometheus_until_they_finish() -> Result<()> {
    let tenant = Tenant::with_profile(shared(), "discovery", json!({"prometheus": {"interval": "5s"}}))?;
    tenant.create(&worker("llama", "pending"), &[])?;
    let agent = tenant.run_pod(&worker("llama", "running"))?;
    let pod = tenant.get(&["pod/running"])?;
    let labels = json!({
        "__param_token": token::of_pod(metrics_token(&pod)?, pod["metadata"]["uid"].as_str().unwrap()),
        "job": "ncclscope-agent", "namespace": "discovery", "job_kind": "Job", "job_name": "llama",
        "pod": "running", "node": "node0", "__scrape_interval__": "5s", "__scrape_timeout__": "5s",
    });
    let expected = json!({"targets": [agent.local_addr()?], "labels": labels});
    assert_eq!(targets(shared(), "/v1/targets", &tenant, 1)?, [expected]);

    tenant.set_status("pod/running", json!({"phase": "Failed"}))?;
    targets(shared(), "/v1/targets", &tenant, 0).map(drop)
}

#[test]
fn a_dashboard_belongs_to_its_profile_and_is_put_back() -> Result<()> {
    let tenant = Tenant::with_profile(shared(), "dashboards", json!({"grafana": {"folder": "GPU jobs"}}))?;
    tenant.create(&worker("llama", "p"), &[])?;
    let made = tenant.provisioned("configmaps", 1)?.remove(0);
    let status = tenant.status_when("the job is listed", |status| status["totals"]["jobs"] == 1)?;
    assert_eq!(status["jobs"][0]["dashboardUID"], dashboard_in(&made)["uid"]);
    let metadata = &made["metadata"];
    assert_eq!(metadata["labels"]["grafana_dashboard"], "1");
    assert_eq!(metadata["annotations"]["k8s-sidecar-target-directory"], "GPU jobs");
    assert_eq!(metadata["ownerReferences"][0]["uid"], tenant.get(&["ncclprofile/all"])?["metadata"]["uid"]);

    tenant.delete(&format!("configmap/{}", metadata["name"].as_str().unwrap()))?;
    assert_eq!(tenant.provisioned("configmaps", 1)?[0]["data"], made["data"]);

    let lookalike = json!({"name": "lookalike", "labels": {"ncclscope.dev/job-id": "copied"}});
    tenant.create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": lookalike}), &[])?;
    tenant.apply_profile(json!({"grafana": {"enabled": false}}))?;
    tenant.provisioned("configmaps", 0)?;
    tenant.get(&["configmap/lookalike"]).map(drop)
}

#[test]
fn jobs_with_odd_names_each_get_a_dashboard_of_their_own() -> Result<()> {
    let tenant = Tenant::with_profile(shared(), "odd-names", json!({}))?;
    let names = ["\"}\n$x", "\"}\n$y", "訓練", &"x".repeat(1000), &"x".repeat(1001)];
    for (index, name) in names.iter().enumerate() {
        let mut pod = gpu_pod(&format!("p{index}"));
        pod["metadata"]["annotations"] = json!({"kueue.x-k8s.io/pod-group-name": name});
        tenant.create(&pod, &[])?;
    }
    let config_maps = tenant.provisioned("configmaps", names.len())?;
    for field in ["uid", "title"] {
        let values = config_maps.iter().map(|config_map| dashboard_in(config_map)[field].to_string());
        assert_eq!(values.collect::<std::collections::BTreeSet<_>>().len(), names.len(), "{field}");
    }
    let status = tenant.status_when("all are listed", |status| status["totals"]["jobs"] == names.len())?;
    assert!(items(&status["jobs"]).iter().any(|job| job["name"] == names[0]));
    Ok(())
}

#[test]
fn monitors_and_grafana_dashboards_take_over_when_their_crds_arrive() -> Result<()> {
    let values = "--set=prometheus.monitorLabels.release=monitoring,grafana.operator.enabled=true";
    let mut installation = Installation::start(&[values])?;
    let spec = |team| json!({"prometheus": {"interval": "90s", "monitorLabels": {"team": team}}});
    let tenant = Tenant::with_profile(&installation, "monitors", spec("llm"))?;
    let _agent = tenant.run_pod(&worker("llama", "p"))?;
    targets(&installation, "/v1/targets", &tenant, 1)?;
    let dashboard = dashboard_in(&tenant.provisioned("configmaps", 1)?[0]);

    installation.kube().apply(&crd("monitoring.coreos.com", "v1", "PodMonitor"))?;
    installation.kube().apply(&crd("monitoring.coreos.com", "v1", "PrometheusRule"))?;
    installation.kube().apply(&crd("grafana.integreatly.org", "v1beta1", "GrafanaDashboard"))?;
    let monitor = tenant.provisioned("podmonitors", 1)?.remove(0);
    let labels = &monitor["metadata"]["labels"];
    assert_eq!([&labels["release"], &labels["team"]], ["monitoring", "llm"]);
    assert_eq!(monitor["spec"]["podMetricsEndpoints"][0]["interval"], "90s");
    assert_eq!(monitor["spec"]["selector"]["matchLabels"], tenant.get(&["pod/p"])?["metadata"]["labels"]);
    let stopgap = own_monitor(&installation, "ncclscope-operator")?;
    let credentials = &stopgap["spec"]["podMetricsEndpoints"][0]["authorization"]["credentials"];
    assert_eq!(*credentials, json!({"name": NAME, "key": "token"}));
    wait_for("service discovery to list nothing", || {
        ensure!(installation.http("/v1/targets")? == "[]");
        Ok(())
    })?;
    targets(&installation, "/v1/targets/all", &tenant, 1)?;

    let resource = tenant.provisioned("grafanadashboards", 1)?.remove(0);
    assert_eq!(resource["spec"]["json"], dashboard.to_string());
    tenant.provisioned("configmaps", 0)?;
    for (object, edit) in [
        (&resource, json!({"op": "replace", "path": "/spec/json", "value": "{}"})),
        (&monitor, json!({"op": "add", "path": "/spec/podMetricsEndpoints/0/path", "value": "/elsewhere"})),
    ] {
        let name = [&object["kind"], &object["metadata"]["name"]].map(|it| it.as_str().unwrap()).join("/");
        tenant.kubectl(&["patch", &name, "--type=json", &format!("--patch=[{edit}]")]).run()?;
        wait_for("the edit to be undone", || {
            ensure!(tenant.get(&[&name])?["spec"] == object["spec"]);
            Ok(())
        })?;
    }

    // The monitor stays as it was, so discovery must not list its agent again.
    tenant.apply_profile(spec("not a label"))?;
    let status = tenant
        .status_when("it is refused", |status| condition(status, "Provisioned")["status"] == "False")?;
    assert!(condition(&status, "Provisioned")["message"].to_string().contains("not a label"), "{status:#}");
    assert_eq!(installation.http("/v1/targets")?, "[]");

    let selector = "--set=grafana.operator.instanceSelector.matchLabels.team=llm";
    let notes = installation.helm_upgrade(&[values, selector, "--force-conflicts"])?;
    assert!(notes.contains("http://ncclscope.ncclscope.svc:8080/v1/targets/all\n"), "{notes}");
    installation.start_operator()?;
    assert_eq!(own_monitor(&installation, NAME)?["spec"], stopgap["spec"]);
    installation.kube().get(&["prometheusrule", NAME, "--namespace", NAME])?;
    wait_for("the dashboard to select other Grafanas", || {
        let selector = &tenant.provisioned("grafanadashboards", 1)?[0]["spec"]["instanceSelector"];
        ensure!(*selector == json!({"matchLabels": {"team": "llm"}}), "{selector}");
        Ok(())
    })
}

/// Waits until the operator has one PodMonitor, of this name.
fn own_monitor(installation: &Installation, name: &str) -> Result<Value> {
    wait_for("the operator's own monitor", || {
        let mut all = installation.kube().list(&[
            "podmonitors",
            "--selector=release=monitoring",
            "--namespace",
            NAME,
        ])?;
        ensure!(all.len() == 1 && all[0]["metadata"]["name"] == name, "{all:#?}");
        Ok(all.remove(0))
    })
}
