//! A cautious rollout: modes, a share of jobs, profiles that overlap, and the installer's switch and default.

use anyhow::{Context, Result, ensure};
use ncclscope_e2e::{Run, free_port, wait_for};
use serde_json::{Value, json};

use crate::installation::{Installation, NAME, shared};
use crate::job::Agent;
use crate::tenant::{Tenant, condition, gaps, gpu_pod, is_injected, items, profile, worker};

#[test]
fn a_dry_run_counts_pods_and_neither_changes_them_nor_warns() -> Result<()> {
    let tenant = Tenant::with_profile(shared(), "dry-run", json!({}))?;
    tenant.apply_profile(json!({"mode": "DryRun"}))?;
    let pod = tenant.create(&gpu_pod("p"), &["--warnings-as-errors"])?;
    assert!(!pod.to_string().contains("ncclscope"), "{pod:#}");
    let status = tenant.status_when("the pod is counted", |status| gaps(status) == ["DryRun p"])?;
    let ready = condition(&status, "Ready");
    assert_eq!([&ready["status"], &ready["reason"]], ["True", "DryRun"]);
    Ok(())
}

#[test]
fn job_percent_takes_or_leaves_each_job_whole_and_says_so() -> Result<()> {
    let tenant = Tenant::with_profile(shared(), "canary", json!({}))?;
    tenant.apply_profile(json!({"jobPercent": 50}))?;
    let pods: Vec<_> = (0..16).map(|n| worker(&format!("job-{}", n / 2), &format!("p{n:02}"))).collect();
    let injected: Vec<_> = tenant.create_all(&pods, &[])?.iter().map(is_injected).collect();
    assert!(injected.chunks(2).all(|job| job[0] == job[1]), "{injected:?}");
    assert!(injected.contains(&true) && injected.contains(&false), "{injected:?}");

    let status = tenant.status_when("the pods are counted", |status| status["pods"]["matched"] == 16)?;
    let gap = &status["pods"]["gaps"][0];
    let left = injected.iter().filter(|is_injected| !**is_injected).count();
    assert_eq!(json!([gap["reason"], gap["count"]]), json!(["OutsideJobPercent", left]));
    Ok(())
}

#[test]
fn off_typed_without_quotes_reaches_a_running_agent_and_active_takes_it_back() -> Result<()> {
    let tenant = Tenant::with_profile(shared(), "switch", json!({}))?;
    let agent = Agent::start(&tenant, &gpu_pod("p"))?;

    for (mode, is_off) in [("Off", true), ("Active", false)] {
        tenant
            .kubectl(&[
                "patch",
                "ncclprofile/all",
                "--type=merge",
                &format!("--patch=spec: {{mode: {mode}}}"),
            ])
            .run()?;
        wait_for("the agent to work the switch", || {
            ensure!(agent.journals.path().join("off").exists() == is_off, "the mode is {mode}");
            Ok(())
        })?;
        tenant.status_when("the gap follows", |status| (gaps(status) == ["Off p"]) == is_off)?;
        assert_eq!(is_injected(&tenant.try_out(&gpu_pod("q"))?), !is_off);
    }
    Ok(())
}

#[test]
fn two_profiles_that_match_a_pod_both_say_which_won() -> Result<()> {
    let tenant = Tenant::with_profile(shared(), "overlap", json!({}))?;
    let mut urgent = profile(json!({"priority": 5, "detail": "Operations"}));
    urgent["metadata"]["name"] = json!("urgent");
    tenant.create(&urgent, &[])?;
    tenant.kubectl(&["wait", "ncclprofile/urgent", "--for=condition=Ready", "--timeout=2m"]).run()?;
    assert_eq!(tenant.create(&gpu_pod("p"), &[])?["spec"]["containers"][0]["env"][2]["value"], "operations");

    let message = "urgent wins over all by its priority, 5 to 0";
    for (name, other, matched) in [("all", "urgent", 0), ("urgent", "all", 1)] {
        let overlaps =
            json!([{"profile": other, "winner": "urgent", "message": message, "count": 1, "example": "p"}]);
        wait_for("the overlap", || {
            let status = &tenant.get(&["ncclprofile", name])?["status"];
            ensure!(status["overlaps"] == overlaps && status["pods"]["matched"] == matched, "{status:#}");
            Ok(())
        })?;
    }
    Ok(())
}

fn default_profiles_when(
    installation: &Installation,
    holds: impl Fn(&[Value]) -> bool,
) -> Result<Vec<Value>> {
    wait_for("the default profiles", || {
        let profiles = installation.kube().list(&["ncclprofiles", "--all-namespaces"])?;
        ensure!(holds(&profiles), "{profiles:#?}");
        Ok(profiles)
    })
}

#[test]
fn the_installer_gives_selected_namespaces_a_profile_and_can_switch_all_off() -> Result<()> {
    let mut flags = vec![
        "--set=defaultProfile.enabled=true,defaultProfile.namespaceSelector.matchLabels.gpu=yes",
        "--set=defaultProfile.spec.detail=Operations",
    ];
    let mut installation = Installation::start(&flags)?;
    let (chosen, _other) = (Tenant::new(&installation, "chosen")?, Tenant::new(&installation, "other")?);
    chosen.kubectl(&["label", "namespace/chosen", "gpu=yes"]).run()?;
    chosen.wait_until_injecting(true)?;
    let made = default_profiles_when(&installation, |all| all.len() == 1)?.remove(0);
    assert_eq!(
        json!([made["metadata"]["name"], made["spec"]["priority"]]),
        json!(["ncclscope-default", -1000])
    );
    let role = installation.kube().get(&["clusterrole/ncclscope-default"])?;
    assert_eq!(items(&made["metadata"]["ownerReferences"])[0]["uid"], role["metadata"]["uid"]);

    let is_as_made = |all: &[Value]| matches!(all, [only] if only["spec"] == made["spec"]);
    let edit = r#"--patch={"spec": {"detail": "Links"}}"#;
    chosen.kubectl(&["patch", "ncclprofile/ncclscope-default", "--type=merge", edit]).run()?;
    default_profiles_when(&installation, is_as_made)?;
    chosen.delete("ncclprofile/ncclscope-default")?;
    default_profiles_when(&installation, is_as_made)?;

    // A value that only the operator or the API server can judge stops neither the webhook nor the profile.
    for (mistake, said) in [("jobPercent=200", "jobPercent"), ("detection.links.slowFor=0s", "slowFor")] {
        let mistake = format!("--set=defaultProfile.spec.{mistake}");
        installation.helm_upgrade(&[&flags[..], &[&mistake, "--force-conflicts"]].concat())?;
        installation.start_operator()?;
        wait_for("a complaint", || {
            let events = installation.kube().kubectl(&["get", "events", "--namespace", NAME]).run()?;
            ensure!(events.contains(said), "{events}");
            Ok(())
        })?;
        chosen.wait_until_injecting(true)?;
        default_profiles_when(&installation, is_as_made)?;
    }

    // As a values file gives `mode: Off`.
    flags.extend(["--set=mode=false", "--force-conflicts"]);
    installation.helm_upgrade(&flags)?;
    installation.start_operator()?;
    default_profiles_when(&installation, |all| condition(&all[0]["status"], "Ready")["reason"] == "Off")?;
    assert!(!is_injected(&chosen.try_out(&gpu_pod("p"))?));

    chosen.kubectl(&["label", "namespace/chosen", "gpu-"]).run()?;
    default_profiles_when(&installation, <[Value]>::is_empty).map(drop)
}

#[test]
fn a_profile_is_not_ready_once_the_api_server_fails_to_reach_the_webhook() -> Result<()> {
    let installation = Installation::start(&[])?;
    let tenant = Tenant::with_profile(&installation, "firewall", json!({}))?;
    let route_to = |port: u16| {
        let webhook = json!({"name": "inject.ncclscope.dev", "clientConfig": {"service": {"port": port}}});
        installation.patch(&["mutatingwebhookconfiguration", NAME], &json!({"webhooks": [webhook]}))
    };
    let ready_for =
        |reason: &str| tenant.status_when(reason, |status| condition(status, "Ready")["reason"] == reason);

    route_to(free_port()?)?;
    tenant.wait_until_injecting(false)?;
    tenant.create(&gpu_pod("missed"), &[])?;
    let status = ready_for("WebhookUnavailable")?;
    assert_eq!(gaps(&status), ["MissedByWebhook missed"]);

    route_to(installation.operator.as_ref().context("no operator")?.webhook_address().port())?;
    ready_for("Injecting").map(drop)
}
