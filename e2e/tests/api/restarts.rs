//! Who may ask for restarts, and what the operator may do about it. The fault campaign has the restarts themselves.

use anyhow::{Result, ensure};
use ncclscope_e2e::{Run, wait_for};
use serde_json::{Value, json};

use crate::chart::template;
use crate::installation::{IMAGE, Installation, NAME, shared};
use crate::tenant::{Tenant, condition, gpu_pod, profile};

const OPERATOR: &str = "--as=system:serviceaccount:ncclscope:ncclscope";
const NO_RIGHT: &str = "the right to create pods/eviction";

fn grant(tenant: &Tenant, user: &str, resources: &str) -> Result<()> {
    tenant.kubectl(&["create", "role", user, "--verb=get,create,patch", "--resource", resources]).run()?;
    tenant.kubectl(&["create", "rolebinding", user, "--role", user, "--user", user]).run().map(drop)
}

fn edit(tenant: &Tenant, user: &str, patch: Value) -> Result<String> {
    tenant
        .kubectl(&["patch", "ncclprofile/all", "--type=merge", "--as", user, "--patch", &patch.to_string()])
        .run()
}

fn may_evict(tenant: &Tenant) -> bool {
    tenant.kubectl(&["auth", "can-i", OPERATOR, "create", "pods", "--subresource=eviction"]).run().is_ok()
}

fn says(tenant: &Tenant, reason: &str) -> Result<Value> {
    tenant.status_when(reason, |status| condition(status, "RestartsEnabled")["reason"] == reason)
}

#[test]
fn by_default_the_operator_cannot_evict_and_yet_a_profiles_author_must_be_able_to() -> Result<()> {
    let tenant = Tenant::new(shared(), "restart-authors")?;
    assert!(!may_evict(&tenant));
    grant(&tenant, "author", "ncclprofiles")?;
    grant(&tenant, "evictor", "ncclprofiles,pods/eviction")?;
    let restart = json!({"restart": {"hungFor": "5 min"}});
    let is_refused = |outcome: Result<()>| {
        ensure!(outcome.as_ref().is_err_and(|it| it.to_string().contains(NO_RIGHT)), "{outcome:?}");
        Ok(())
    };
    let create = |spec: &Value, flags: &[&str]| tenant.create(&profile(spec.clone()), flags).map(drop);
    wait_for("the policy", || is_refused(create(&restart, &["--as=author", "--dry-run=server"])))?;
    create(&json!({}), &["--as=author"])?;
    is_refused(edit(&tenant, "author", json!({"spec": restart})).map(drop))?;

    edit(&tenant, "evictor", json!({"spec": restart}))?;
    says(&tenant, "NotAllowed")?;
    for spec in [json!({"podSelector": {"matchLabels": {"a": "b"}}}), json!({"priority": 9})] {
        is_refused(edit(&tenant, "author", json!({"spec": spec})).map(drop))?;
    }
    let nothing = edit(&tenant, "evictor", json!({"spec": {"restart": {"hungFor": null}}}));
    assert!(nothing.unwrap_err().to_string().contains("set hungFor, lostPercent or both"));
    edit(&tenant, "author", json!({"metadata": {"labels": {"a": "b"}}}))?;
    edit(&tenant, "author", json!({"spec": {"restart": null}})).map(drop)
}

#[test]
fn a_spec_that_is_older_than_the_policy_is_obeyed_only_once_it_has_been_checked() -> Result<()> {
    let installation = Installation::start(&["--set=restart.mode=On"])?;
    let (kube, tenant) = (installation.kube(), Tenant::new(&installation, "team")?);
    let binding = kube.get(&["validatingadmissionpolicybinding/ncclscope-restart-authors"])?;
    kube.kubectl(&["delete", "--filename=-"]).run_with(&binding.to_string())?;
    grant(&tenant, "author", "ncclprofiles")?;
    wait_for("the policy to go", || {
        tenant.create(&profile(json!({"restart": {"hungFor": "5m"}})), &["--as=author"])
    })?;
    says(&tenant, "PolicyMissing")?;

    kube.kubectl(&["create", "--filename=-"]).run_with(&binding.to_string())?;
    says(&tenant, "AuthorNotChecked")?;
    tenant.apply_profile(json!({"restart": {"hungFor": "6m"}}))?;
    says(&tenant, "Enabled")?;

    // Its right ends at the namespaces that it does not look after.
    assert!(may_evict(&tenant));
    kube.kubectl(&["create", "--namespace=kube-system", "--filename=-"])
        .run_with(&gpu_pod("dns").to_string())?;
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "dns"}});
    let path = "--raw=/api/v1/namespaces/kube-system/pods/dns/eviction";
    let refusal = kube.kubectl(&["create", OPERATOR, path, "--filename=-"]).run_with(&eviction.to_string());
    assert!(refusal.unwrap_err().to_string().contains("evicts no pod in this namespace"));
    Ok(())
}

#[test]
fn only_the_mode_on_grants_evictions_and_yaml_may_take_it_for_true() -> Result<()> {
    for (mode, flag) in [("false", "Off"), ("DryRun", "DryRun"), ("true", "On")] {
        let manifests =
            template(NAME, &[IMAGE, "--set", &format!("restart.mode={mode},watchNamespaces={{a}}")])?;
        assert!(manifests.contains(&format!("--restart-mode={flag}\n")), "{mode}");
        assert_eq!(manifests.contains("[pods/eviction], verbs"), flag == "On", "{mode}");
    }
    let old = template(NAME, &[IMAGE, "--set=restart.mode=On", "--kube-version=1.29.0"]);
    assert!(old.unwrap_err().to_string().contains("needs Kubernetes 1.30"));
    Ok(())
}
