//! Two releases that split a fleet.

use anyhow::{Result, ensure};
use ncclscope_e2e::{Release, Run, wait_for};
use serde_json::{Value, json};

use crate::installation::{Installation, NAME};
use crate::tenant::{Tenant, condition, gaps, gpu_pod, worker};

const WEST: &str = "ncclscope-west";

/// Stand in for cert-manager's, and check no field.
fn cert_manager_crd(kind: &str) -> Value {
    let plural = kind.to_lowercase() + "s";
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": schema});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.cert-manager.io")},
        "spec": {"group": "cert-manager.io", "names": {"kind": kind, "plural": plural}, "scope": "Namespaced", "versions": [version]},
    })
}

/// Does what cert-manager would: issues the Certificate that the webhook's annotation names, and sets the caBundle.
fn issue(installation: &Installation) -> Result<()> {
    let kube = installation.kube();
    let webhook = kube.get(&["mutatingwebhookconfiguration", WEST])?;
    let from =
        webhook["metadata"]["annotations"]["cert-manager.io/inject-ca-from"].as_str().unwrap_or_default();
    let (namespace, name) = from.split_once('/').unwrap_or_default();
    let spec = kube.get(&["certificate", name, "--namespace", namespace])?["spec"].take();
    let [secret, host] =
        [&spec["secretName"], &spec["dnsNames"][0]].map(|it| it.as_str().unwrap_or_default());

    let folder = tempfile::tempdir()?;
    let new = "req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=test -keyout key -out crt -addext";
    let mut openssl = std::process::Command::new(ncclscope_e2e::tools("api")?.join("openssl"));
    openssl.current_dir(&folder).args(new.split(' ')).arg(format!("subjectAltName=DNS:{host}")).run()?;
    let mut create =
        kube.kubectl(&["create", "secret", "tls", secret, "--namespace", namespace, "--cert=crt"]);
    let stored =
        create.args(["--key=key", "--dry-run=client", "--output=json"]).current_dir(&folder).json()?;
    kube.apply(&stored.to_string())?;
    let client = json!({"caBundle": stored["data"]["tls.crt"]});
    let webhooks = json!({"webhooks": [{"name": "inject.ncclscope.dev", "clientConfig": client}]});
    kube.patch(&["mutatingwebhookconfiguration", WEST], &webhooks)
}

#[test]
fn a_release_for_some_namespaces_has_no_rights_in_others_and_can_use_cert_manager() -> Result<()> {
    let installation = Installation::start(&["--set=ignoreNamespaces={west,gone}"])?;
    let kube = installation.kube();
    let (west, gone) = (Tenant::new(&installation, "west")?, Tenant::new(&installation, "gone")?);
    for kind in ["Issuer", "Certificate"] {
        kube.apply(&cert_manager_crd(kind).to_string())?;
    }
    let values = [
        "--set=watchNamespaces={west,gone},installCRDs=false,aggregateRoles=false,certManager.enabled=true",
        "--set=image.registry=mirror.example.com,agent.imagePullSecrets={mirror},agent.networks={127.0.0.1/32}",
    ];
    let release = Release::install(kube, WEST, &values)?;
    // As when a team's namespace is deleted, which must not hold up the others.
    gone.delete("rolebindings --all")?;
    let replica = release.spawn(&[])?;
    release.route_webhook_to(&replica)?;

    let waiting = west.apply_profile(json!({}))?;
    assert!(
        condition(&waiting, "Ready")["message"].to_string().contains("see its Certificate"),
        "{waiting:#}"
    );
    for _renewal in 0..2 {
        issue(&installation)?;
        west.wait_until_injecting(true)?;
    }
    west.status_when("it is ready", |status| condition(status, "Ready")["status"] == "True")?;

    // The test's pods are at other loopback addresses.
    let outsider = west.run_pod(&worker("llama", "outsider"))?;
    west.status_when("the pod is out of reach", |status| gaps(status) == ["AgentUnreachable outsider"])?;
    outsider.set_nonblocking(true)?;
    assert!(outsider.accept().is_err() && !replica.http("/v1/targets/all")?.contains("outsider"));

    let east = Tenant::with_profile(&installation, "east", json!({}))?;
    let pulls = |tenant: &Tenant| {
        let spec = tenant.try_out(&gpu_pod("p"))?["spec"].take();
        anyhow::Ok(json!([spec["initContainers"][1]["image"], spec["imagePullSecrets"]]))
    };
    assert_eq!(pulls(&east)?, json!(["example.com/ncclscope:0.1.0", null]));
    assert_eq!(pulls(&west)?, json!(["mirror.example.com/ncclscope:0.1.0", [{"name": "mirror"}]]));
    let account = format!("--as=system:serviceaccount:{WEST}:{WEST}");
    for action in [
        ["list", "pods"],
        ["list", "ncclprofiles"],
        ["get", "configmaps"],
        ["create", "events.events.k8s.io"],
    ] {
        let can = |tenant: &Tenant| tenant.kubectl(&["auth", "can-i", &account]).args(action).run().is_ok();
        assert!(can(&west) && !can(&east), "{action:?}");
    }

    // A leader that cannot renew its Lease stops, and the other release does not step in.
    kube.kubectl(&["delete", "rolebinding", WEST, "--namespace", WEST, "--timeout=2m"]).run()?;
    wait_for("it to step down", || {
        ensure!(replica.metric("ncclscope_operator_leader")? == 0.0, "it leads");
        Ok(())
    })?;
    west.kubectl(&["patch", "ncclprofile/all", "--type=merge", r#"--patch={"spec": {"priority": 1}}"#])
        .run()?;
    east.apply_profile(json!({"priority": 1}))?;
    assert_eq!(west.get(&["ncclprofile/all"])?["status"]["observedGeneration"], 1);

    // Nor does removing one release take anything from the other.
    kube.helm(&["uninstall", WEST, "--namespace", WEST]).run()?;
    kube.get(&["clusterrole", &format!("{NAME}-view")])?;
    east.wait_until_injecting(true)
}
