//! What particular clouds and launchers do to us. The API server is real, and each test plays the platform's part.

use anyhow::Result;
use ncclscope_e2e::{Release, Run, wait_for};
use serde_json::{Value, json};

use crate::chart::deployment;
use crate::installation::{Installation, NAME, shared};
use crate::provisioning::{crd, dashboard_in};
use crate::tenant::{Tenant, condition, gaps, gpu_pod, items, worker};

#[test]
fn on_aks_an_upgrade_meets_no_conflict() -> Result<()> {
    let (kube, name) = (shared().kube(), "ncclscope-aks");
    let values = "--set=installCRDs=false,aggregateRoles=false,watchNamespaces={ncclscope-aks}";
    let release = Release::install(kube, name, &[values])?;
    let enforce = |heeds_annotation: bool| -> Result<()> {
        let configuration = kube.get(&["mutatingwebhookconfiguration", name])?;
        if heeds_annotation
            && configuration["metadata"]["annotations"]["admissions.enforcer/disabled"] == "true"
        {
            return Ok(());
        }
        let managed =
            json!({"key": "kubernetes.azure.com/managedby", "operator": "NotIn", "values": ["aks"]});
        let patch = json!([{"op": "add", "path": "/webhooks/0/namespaceSelector/matchExpressions/-", "value": managed}]);
        kube.patch(
            &["mutatingwebhookconfiguration", name, "--type=json", "--field-manager=admissionsenforcer"],
            &patch,
        )
    };
    // As it has done to a release that lacked the annotation.
    enforce(false)?;
    assert!(release.helm_upgrade(&[values]).unwrap_err().to_string().contains("admissionsenforcer"));
    release.helm_upgrade(&[values, "--force-conflicts"])?;
    enforce(true)?;
    release.helm_upgrade(&[values]).map(drop)
}

#[test]
fn on_the_hosts_network_the_operator_keeps_off_the_kubelets_port_and_can_be_rolled_out() -> Result<()> {
    let spec = deployment("overlay", &["--set=hostNetwork=true"])?["spec"].take();
    let (pod, operator) = (&spec["template"]["spec"], &spec["template"]["spec"]["containers"][0]);
    assert_eq!(json!([pod["hostNetwork"], pod["dnsPolicy"]]), json!([true, "ClusterFirstWithHostNet"]));
    for (port, (name, number)) in items(&operator["ports"]).iter().zip([("webhook", 10280), ("http", 10281)])
    {
        assert_eq!(json!([port["name"], port["containerPort"]]), json!([name, number]));
        assert!(items(&operator["args"]).contains(&json!(format!("--{name}-port={number}"))), "{operator}");
    }
    assert_eq!(spec["strategy"]["rollingUpdate"]["maxUnavailable"], 1);
    Ok(())
}

#[test]
fn a_volcano_job_stays_one_when_some_of_its_pods_are_replaced() -> Result<()> {
    let tenant = Tenant::with_profile(shared(), "volcano", json!({}))?;
    for (name, retries) in [("worker-1", "0"), ("worker-0", "1")] {
        let mut pod = worker("llama", name);
        pod["metadata"]["ownerReferences"][0]["apiVersion"] = json!("batch.volcano.sh/v1alpha1");
        pod["metadata"]["labels"] = json!({"volcano.sh/job-name": "llama"});
        pod["metadata"]["annotations"] = json!({"volcano.sh/job-retry-count": retries});
        tenant.create(&pod, &[])?;
    }
    let status = tenant.status_when("both pods are seen", |status| status["pods"]["injected"] == 2)?;
    assert_eq!(json!([status["totals"]["jobs"], status["jobs"][0]["kind"]]), json!([1, "VolcanoJob"]));
    Ok(())
}

#[test]
fn a_namespace_opts_out_by_its_label_and_its_status_says_so() -> Result<()> {
    let tenant = Tenant::with_profile(shared(), "opting-out", json!({}))?;
    let label = |label| tenant.kubectl(&["label", "namespace", tenant.namespace, label]).run();
    let is_ready = |status: &Value, reason: &str| condition(status, "Ready")["reason"] == reason;
    label("ncclscope.dev/inject=false")?;
    tenant.wait_until_injecting(false)?;
    tenant.create(&gpu_pod("p"), &[])?;
    tenant.status_when("the pod is explained", |status| {
        gaps(status) == ["NamespaceOptedOut p"] && is_ready(status, "NamespaceOptedOut")
    })?;

    label("ncclscope.dev/inject-")?;
    tenant.wait_until_injecting(true)?;
    tenant.status_when("it injects again", |status| is_ready(status, "Injecting")).map(drop)
}

#[test]
fn on_gke_jobs_and_the_operator_get_pod_monitorings_and_dashboards_open_on_the_named_source() -> Result<()> {
    let installation = Installation::by(|kube| {
        let group = "monitoring.googleapis.com";
        kube.apply(&crd(group, "v1", "PodMonitoring"))?;
        kube.apply(
            &crd(group, "v1", "ClusterRule")
                .replace("ClusterRule", "ClusterRules")
                .replace("Namespaced", "Cluster"),
        )?;
        kube.kubectl(&["wait", "crd", "--all", "--for=condition=Established"]).run()?;
        Release::install(kube, NAME, &["--set=prometheus.google.enabled=true,grafana.datasource=Google"])
    })?;
    let (kube, tenant) = (installation.kube(), Tenant::with_profile(&installation, "gke", json!({}))?);
    let pod = tenant.create(&worker("a$(B)", "p"), &[])?;
    let spec = tenant.provisioned("podmonitorings", 1)?[0]["spec"].take();
    let endpoint = &spec["endpoints"][0];
    assert_eq!(spec["selector"]["matchLabels"], pod["metadata"]["labels"]);
    assert_eq!(endpoint["port"], pod["spec"]["initContainers"][1]["ports"][0]["name"]);
    assert_eq!(endpoint["params"]["token"][0], ncclscope_e2e::metrics_token(&pod)?);
    assert_eq!(endpoint["metricRelabeling"][1]["replacement"], "a$$${9}(B)");

    let own = kube.get(&["podmonitoring", NAME, "--namespace", NAME])?;
    assert_eq!(own["spec"]["endpoints"][0]["authorization"]["credentials"]["secret"]["name"], NAME);
    wait_for("the collectors' right to that Secret", || {
        let collector = "--as=system:serviceaccount:gmp-system:collector";
        kube.kubectl(&["get", "secret", NAME, "--namespace", NAME, collector]).run()
    })?;
    let groups = kube.get(&["clusterrules", NAME])?["spec"]["groups"].take();
    let rules = items(&groups).iter().flat_map(|group| items(&group["rules"]));
    let queries: String = rules.filter_map(|rule| rule["expr"].as_str()).collect();
    assert!(queries.contains("ncclscope_operator_leader"), "{queries}");
    assert!(!queries.contains("cluster=") && !queries.contains("cluster!"), "{queries}");

    let fleet = kube.get(&["configmap", "ncclscope-dashboard-fleet", "--namespace", NAME])?;
    for config_map in [&fleet, &tenant.provisioned("configmaps", 1)?[0]] {
        assert_eq!(dashboard_in(config_map)["templating"]["list"][0]["current"]["value"], "Google");
    }
    Ok(())
}
