//! The checks that the installer answers for: the cluster, the operator and the webhook.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use serde_json::json;

use super::checkup::{CheckState, broken};
use super::observe::{ClusterView, Release};
use super::profiles;
use super::trial::DryRun;
use ncclscope_operator::config::DEFAULT_WEBHOOK_PORT;
use ncclscope_operator::pod::Pod;
use ncclscope_operator::profile::Selector;
use ncclscope_operator::unreachable_advice;

/// Of Kubernetes 1: the first that runs native sidecars by default.
const MIN_MINOR: u32 = 29;
/// A leader renews its Lease every few seconds. The rest is for a user's clock that is off.
const LEASE_IS_STALE_AFTER: SignedDuration = SignedDuration::from_secs(60);
const PUT_IT_BACK: &str = "run helm upgrade again, or apply the manifest again, which puts it back";

pub(super) fn cluster(seen: &ClusterView) -> CheckState {
    let minor = seen.version.strip_prefix("v1.").and_then(|rest| rest.split('.').next()?.parse::<u32>().ok());
    let what = format!("Kubernetes {}", seen.version);
    if minor.is_some_and(|minor| minor < MIN_MINOR) {
        broken(format!("{what} cannot run the agent"), format!("upgrade to 1.{MIN_MINOR} or later"))
    } else if seen.has_crd() || seen.is_uninstalled() {
        CheckState::Ok(what)
    } else {
        broken("the NcclProfile CRD is missing", format!("with installCRDs=true, {PUT_IT_BACK}"))
    }
}

pub(super) fn operator(seen: &ClusterView) -> CheckState {
    match &seen.releases {
        _ if seen.is_uninstalled() => broken(
            "ncclscope is not installed",
            "install the chart or the manifest, or check that --context names the right cluster",
        ),
        Err(unread) => CheckState::Unknown(unread.to_string()),
        Ok(releases) if releases.is_empty() => broken("its Deployment is missing", PUT_IT_BACK),
        Ok(_) => CheckState::worst(releases_in_question(seen).map(|release| release.check(seen.now)))
            .unwrap_or(CheckState::Idle("no release looks after this namespace".into())),
    }
}

pub(super) fn webhook(seen: &ClusterView, operator: &CheckState) -> CheckState {
    let trial = seen.trial.as_ref();
    let was_reached_from =
        |namespace| trial.is_some_and(|it| it.namespace == namespace && it.outcome == Ok(true));
    // The status can be half a minute behind.
    let reported = profiles::relevant(seen).into_iter().find_map(|profile| {
        let ready = profiles::readiness(profile).filter(|ready| ready.reason == "WebhookUnavailable")?;
        let what = format!("the profile {} says that it is unavailable", profiles::title(profile));
        (!was_reached_from(profiles::home(profile))).then(|| broken(what, &ready.message))
    });
    registration_fault(seen).or(reported).unwrap_or_else(|| match trial {
        Some(DryRun { namespace, outcome: Ok(true) }) => {
            CheckState::Ok(format!("it answered the dry run of a pod in {namespace}"))
        }
        Some(DryRun { namespace, outcome: Ok(false) }) => broken(
            format!("the dry run of a matching pod in {namespace} came back unchanged"),
            match operator {
                CheckState::Ok(_) => unreachable_advice(
                    releases_in_question(seen).find_map(Release::webhook_port).unwrap_or(DEFAULT_WEBHOOK_PORT),
                ),
                _ => "have the installer run ncclscope doctor: the operator is down or removed, does not look after \
                      this namespace, or cannot be reached by the API server"
                    .into(),
            },
        ),
        Some(DryRun { outcome: Err(refusal), .. }) => {
            CheckState::Unknown(format!("no profile reports a fault, and the dry run of a pod failed: {refusal}"))
        }
        None => match &seen.profiles {
            Ok(_) => CheckState::Idle("it can be tried once a profile is active".into()),
            Err(unread) => CheckState::Unknown(unread.to_string()),
        },
    })
}

fn registration_fault(seen: &ClusterView) -> Option<CheckState> {
    let webhooks = seen.webhooks.as_ref().ok()?;
    for release in releases_in_question(seen) {
        let name = release.deployment.name_any();
        if !webhooks.iter().any(|webhook| webhook.name_any() == name) {
            return Some(broken(format!("the MutatingWebhookConfiguration {name} is missing"), PUT_IT_BACK));
        } else if matches!(release.service, Ok(None)) {
            return Some(broken(format!("the Service {name} is missing"), PUT_IT_BACK));
        }
    }
    let mut called = webhooks.iter().filter(|webhook| is_called(webhook, seen)).peekable();
    if let Some(namespace) = seen.namespace.as_ref().filter(|_| called.peek().is_none()) {
        return Some(broken(
            format!("no release's webhook is called for the namespace {namespace}"),
            "run the job in another, or see the chart's excludedNamespaces, watchNamespaces and ignoreNamespaces",
        ));
    }
    let lacks_authority = |webhook: &&MutatingWebhookConfiguration| {
        let mut bundles = webhook.webhooks.iter().flatten().map(|hook| &hook.client_config.ca_bundle);
        bundles.any(|bundle| bundle.as_ref().is_none_or(|bundle| bundle.0.is_empty()))
    };
    let name = called.find(lacks_authority)?.name_any();
    let fix = "see the operator's log, or with certManager.enabled that of cert-manager's cainjector";
    Some(broken(format!("the MutatingWebhookConfiguration {name} has no caBundle"), fix))
}

/// By its name alone. One that opts out by its label says so in its profiles' statuses.
fn is_called(webhook: &MutatingWebhookConfiguration, seen: &ClusterView) -> bool {
    let Some(namespace) = &seen.namespace else { return true };
    webhook.webhooks.iter().flatten().any(|hook| {
        let selector: Selector = serde_json::from_value(json!(hook.namespace_selector)).unwrap_or_default();
        selector.matches(|key| (key == "kubernetes.io/metadata.name").then_some(namespace))
    })
}

/// All but those that are known to look after other namespaces.
fn releases_in_question(seen: &ClusterView) -> impl Iterator<Item = &Release> {
    seen.releases.iter().flatten().filter(|release| {
        let mut webhooks = seen.webhooks.iter().flatten();
        let own = webhooks.find(|it| it.name_any() == release.deployment.name_any());
        own.is_none_or(|it| is_called(it, seen))
    })
}

impl Release {
    fn webhook_port(&self) -> Option<u16> {
        let containers = &self.deployment.spec.as_ref()?.template.spec.as_ref()?.containers;
        let mut ports = containers.iter().flat_map(|container| container.ports.iter().flatten());
        ports.find(|port| port.name.as_deref() == Some("webhook"))?.container_port.try_into().ok()
    }

    fn check(&self, now: Timestamp) -> CheckState {
        let Self { deployment, pods, lease, .. } = self;
        let (name, namespace) = (deployment.name_any(), deployment.namespace().unwrap_or_default());
        let [scale, describe, logs] = ["scale --replicas=2", "describe", "logs"]
            .map(|verb| format!("kubectl {verb} deployment/{name} -n {namespace}"));
        let wanted = deployment.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(1);
        let ready = deployment.status.as_ref().and_then(|status| status.ready_replicas).unwrap_or(0);
        let replicas = format!("{namespace}/{name} has {ready} of {wanted} replicas ready");
        let leader = lease.as_ref().map(|lease| leader(lease.as_ref()?, now));

        let ailing = pods.iter().flatten().find_map(|pod| Some((pod, trouble(pod)?)));
        match (leader, ailing) {
            _ if wanted == 0 => broken(format!("{namespace}/{name} is scaled to 0"), scale),
            (_, Some((pod, trouble))) if ready == 0 => broken(
                format!("{replicas}: {trouble}"),
                match trouble.contains("Image") {
                    true => "push the image, and have image.repository and imagePullSecrets name it".into(),
                    false => format!("see kubectl describe pod {} -n {namespace}, and its log", pod.name()),
                },
            ),
            (Ok(Some(leader)), _) => CheckState::Ok(format!("{replicas}, and {leader} leads")),
            _ if ready == 0 => broken(replicas, format!("see {describe}, and {logs}")),
            (Ok(None), _) => broken(
                format!("{replicas}, but none leads"),
                format!("see {logs}, and check this machine's clock, by which the Lease is judged"),
            ),
            (Err(unread), _) => CheckState::Unknown(format!("{replicas}, but {unread}")),
        }
    }
}

fn trouble(pod: &Pod) -> Option<String> {
    pod.unschedulable().map(|(_, words)| words.to_owned()).or_else(|| pod.trouble())
}

fn leader(lease: &Lease, now: Timestamp) -> Option<&str> {
    let spec = lease.spec.as_ref()?;
    let (pod, _address) = spec.holder_identity.as_ref()?.rsplit_once('_')?;
    (now.duration_since(spec.renew_time.as_ref()?.0) < LEASE_IS_STALE_AFTER).then_some(pod)
}
