//! An enforced default profile, against a tenant who has every right in its namespace, and so may even label it.

use anyhow::{Context, Result, ensure};
use ncclscope_e2e::{Run, wait_for};
use serde_json::{Value, json};

use crate::installation::Installation;
use crate::tenant::{Tenant, condition, gpu_pod, is_injected, profile};

const VALUES: &str = r#"--set-json=defaultProfile={"enabled": true, "enforce": true, "spec": {"detail": "Operations"},
    "allowOverrides": ["spec.detection.stalls"],
    "namespaceSelector": {"matchLabels": {"gpu": "yes"}, "matchExpressions": [{"key": "tier", "operator": "NotIn", "values": ["free"]}]}}"#;
const DEFAULT: &str = "ncclprofile/ncclscope-default";
const AS_TENANT: &str = "--as=tenant";

fn make_tenant(installation: &Installation) -> Result<Tenant> {
    let tenant = Tenant::new(installation, "team")?;
    tenant
        .kubectl(&["create", "rolebinding", "owner", "--clusterrole=cluster-admin", "--user=tenant"])
        .run()?;
    Ok(tenant)
}

fn refusal<T>(outcome: Result<T>) -> Result<String> {
    Ok(outcome.err().context("it was allowed")?.to_string())
}

fn opted_out_pod() -> Value {
    let mut pod = gpu_pod("p");
    pod["metadata"]["labels"] = json!({"ncclscope.dev/inject": "false"});
    pod["metadata"]["annotations"] = json!({"ncclscope.dev/skipped": "OtherProfiler"});
    pod
}

#[test]
fn a_tenant_overrides_only_what_the_policy_allows_and_is_told_so() -> Result<()> {
    let installation = Installation::start(&[VALUES])?;
    let tenant = make_tenant(&installation)?;
    // The policy does not cover the namespace yet.
    tenant.apply_profile(json!({}))?;
    tenant.wait_until_injecting(true)?;
    assert!(!is_injected(&tenant.try_out(&opted_out_pod())?));
    tenant.apply_profile(json!({"mode": "Off"}))?;

    tenant.kubectl(&["label", "namespace/team", "gpu=yes", AS_TENANT]).run()?;
    let status =
        tenant.status_when("it is overruled", |it| condition(it, "Overruled")["status"] == "True")?;
    let message = "the cluster's policy sets spec.detail, spec.mode as in the NcclProfile ncclscope-default";
    assert_eq!(condition(&status, "Overruled")["message"], message);
    let pod = tenant.try_out(&opted_out_pod())?;
    assert_eq!(pod["spec"]["containers"][0]["env"][2]["value"], "operations", "{pod:#}");

    let apply =
        |spec| tenant.kubectl(&["apply", "--filename=-", AS_TENANT]).run_with(&profile(spec).to_string());
    let said = refusal(apply(json!({"jobPercent": 0})))?;
    assert!(
        said.contains("set spec.jobPercent: leave that out") && said.contains("detection.stalls"),
        "{said}"
    );
    apply(json!({"detection": {"stalls": {"after": "5m"}}}))?;

    let (guarded, collection) =
        ("belongs to the cluster's admin", "/apis/ncclscope.dev/v1alpha1/namespaces/team/ncclprofiles");
    for (command, words) in [
        (&["patch", DEFAULT, "--type=merge", "--patch=spec: {mode: Off}"][..], guarded),
        (&["patch", DEFAULT, "--type=merge", "--patch=metadata: {ownerReferences: []}"], guarded),
        (&["label", DEFAULT, "ncclscope.dev/default-of-"], guarded),
        (&["annotate", DEFAULT, "--overwrite", "ncclscope.dev/allow-overrides=mode"], guarded),
        (&["delete", DEFAULT], guarded),
        (&["delete", "--raw", collection], guarded),
        (&["label", "namespace/team", "ncclscope.dev/inject=False"], "only the cluster's admin label"),
        (&["label", "namespace/team", "gpu-"], "out of the cluster's policy"),
        (&["label", "namespace/team", "tier=free"], "out of the cluster's policy"),
        (&["get", "ncclfaults"], "at the cluster scope"),
    ] {
        let said = refusal(tenant.kubectl(command).arg(AS_TENANT).run()).context(command.join(" "))?;
        assert!(said.contains(words), "{said}");
    }
    tenant.kubectl(&["annotate", DEFAULT, "ncclscope.dev/retry=1", AS_TENANT]).run()?;
    tenant.kubectl(&["label", "namespace/team", "tier=paid", AS_TENANT]).run()?;
    // Or a namespace could not be deleted, nor the chart's value turned off.
    for controller in ["namespace-controller", "generic-garbage-collector"] {
        let account = format!("--as=system:serviceaccount:kube-system:{controller}");
        tenant.kubectl(&["delete", DEFAULT, "--dry-run=server", &account]).run()?;
    }

    // An admin may do all that, and the operator undoes an edit even of a field that the chart's values do not name.
    tenant.kubectl(&["patch", DEFAULT, "--type=merge", "--patch=spec: {mode: Off}"]).run()?;
    wait_for("the edit to be undone", || {
        ensure!(tenant.get(&[DEFAULT])?["spec"]["mode"] == "Active", "it is off");
        Ok(())
    })?;
    tenant.kubectl(&["label", "namespace/team", "ncclscope.dev/inject=false"]).run()?;
    tenant.wait_until_injecting(false)
}
