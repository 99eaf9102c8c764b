//! One pod. A status names only one example of each gap, so the pod and its agent must tell the rest.

use std::time::Duration;

use futures_util::AsyncReadExt;
use kube::{Api, Client};
use ncclscope_server::token;
use tokio::time::timeout;

use super::access::{Read, Unread, read};
use super::checkup::Check;
use super::observe::ClusterView;
use super::pods::{Meaning, PodCounts};
use ncclscope_operator::evident_gap;
use ncclscope_operator::pod::Pod;
use ncclscope_operator::profile::{Gap, Policy, Profile};

/// A NetworkPolicy drops the API server's call without a word.
const AGENT_ANSWERS_WITHIN: Duration = Duration::from_secs(5);
const MAX_METRICS_BYTES: u64 = 4 << 20;

pub(super) struct PodUnderCheck {
    pub pod: Pod,
    /// Its agent's metrics, through the API server's proxy.
    pub metrics: Read<String>,
}

impl PodUnderCheck {
    pub(super) async fn observe(client: &Client, namespace: &str, name: &str) -> Read<Option<Self>> {
        let pods = Api::<Pod>::namespaced(client.clone(), namespace);
        let action = format!("read pods in the namespace {namespace}");
        let Some(pod) = read(&action, pods.get(name)).await? else { return Ok(None) };
        let metrics = agents_metrics(client, &pods, &pod).await;
        Ok(Some(Self { pod, metrics }))
    }

    pub(super) fn pod_counts<'a>(&'a self, seen: &'a ClusterView) -> PodCounts<'a> {
        let pod = &self.pod;
        let Some(policy) = Policy::for_pod(seen.all_profiles(), pod) else { return PodCounts::default() };
        let profile = policy.profile;
        let mut counts = PodCounts { matched: 1, injected: pod.is_injected().into(), ..PodCounts::default() };
        let gap = match evident_gap(pod, policy, seen.now) {
            Some(gap) => {
                counts.profiles.extend((gap.reason == "Paused").then_some(profile));
                Ok(Some(gap))
            }
            None if !pod.is_running() => return counts,
            None => self.gap_in_status(profile),
        };
        match gap {
            Ok(None) => counts.reporting = 1,
            Ok(Some(gap)) => counts.gaps.push((profile, Gap { count: 1, example: pod.name().into(), ..gap })),
            Err(doubt) => counts.doubt = Some(doubt),
        }
        counts
    }

    /// Which of the status's gaps this running, injected pod is in, if any, or why that cannot be told.
    fn gap_in_status(&self, profile: &Profile) -> Result<Option<Gap>, String> {
        let pods = profile.status.pods.clone().filter(|pods| pods.injected > 0);
        let pods = pods.ok_or("the profile's status does not count this pod yet")?;
        if let Some(named) = pods.gaps.iter().find(|gap| gap.example == self.pod.name()) {
            return Ok(Some(named.clone()));
        }
        let check = |gap: &Gap| Meaning::of(profile, gap).check;
        let is_switch = |gap: &Gap| ["Off", "SwitchedOff"].contains(&&*gap.reason);
        // A gap of one pod has named it.
        let is_possible =
            |gap: &Gap| gap.count > 1 && (check(gap) != Some(Check::Injection) || is_switch(gap));
        let mut possible: Vec<_> = pods.gaps.into_iter().filter(is_possible).collect();
        if let Ok(metrics) = &self.metrics {
            let shown = reasons_in(metrics);
            if let Some(gap) = possible.iter().find(|gap| shown.contains(&gap.reason.to_lowercase())) {
                return Ok(Some(gap.clone()));
            }
            possible.retain(|gap| check(gap) == Some(Check::Agent) || !shown.is_empty());
        }
        match &possible[..] {
            [] if pods.reporting > 0 => Ok(None),
            [only] if pods.reporting == 0 => Ok(Some(only.clone())),
            [] => Err("the profile's status does not count this pod yet".into()),
            [Gap { count, reason, .. }, ..] => {
                let unread = self.metrics.as_ref().err().map(|it| format!(", and {it}")).unwrap_or_default();
                Err(format!("the status has {count} pods as {reason} but names only one{unread}"))
            }
        }
    }
}

async fn agents_metrics(client: &Client, pods: &Api<Pod>, pod: &Pod) -> Read<String> {
    let action = "ask its agent through pods/proxy";
    let failed = |why: &str| Unread::Failed(action.into(), why.into());
    let address = pod.agent_address().ok_or_else(|| failed("it has none"))?;
    // The API server's audit log keeps the query, so it gets the token that ends with the pod.
    let query =
        pod.metrics_token().map(|job| format!("?{}={}", token::PARAMETER, token::of_pod(job, pod.uid())));
    let (name, port, query) = (pod.name(), address.port(), query.unwrap_or_default());
    let url = format!("{}/{name}:{port}/proxy/metrics{query}", pods.resource_url());
    let request = http::Request::get(url).body(Vec::new()).map_err(|it| failed(&it.to_string()))?;
    let page = async {
        let body = read(action, client.request_stream(request)).await?.ok_or_else(|| failed("not found"))?;
        let mut page = String::new();
        let outcome = std::pin::pin!(body.take(MAX_METRICS_BYTES)).read_to_string(&mut page).await;
        outcome.map(|_| page).map_err(|error| failed(&error.to_string()))
    };
    timeout(AGENT_ANSWERS_WITHIN, page).await.unwrap_or_else(|_| Err(failed("no answer")))
}

/// The gaps' reasons that an agent's metrics show, in lower case.
fn reasons_in(metrics: &str) -> Vec<String> {
    let blind_spot = |line: &str| {
        let (_, rest) = line.strip_prefix("ncclscope_blind_spot{")?.rsplit_once("reason=\"")?;
        Some(rest.split('"').next()?.replace('_', ""))
    };
    let mut reasons: Vec<_> = metrics.lines().filter_map(blind_spot).collect();
    let mut processes = metrics.lines().filter(|line| line.starts_with("ncclscope_processes"));
    if reasons.is_empty()
        && processes.all(|line| line.rsplit(' ').next().and_then(|it| it.parse().ok()) == Some(0.0))
    {
        reasons.extend(["ncclnotstarted", "commamaybeloaded"].map(String::from));
    }
    reasons
}
