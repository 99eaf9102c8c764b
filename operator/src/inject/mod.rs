//! Pod in, patch out. Each thing we add is looked for by itself, because the API server may call again
//! after other webhooks have added containers, and a copied pod may carry any part of our work.

mod affinity;
pub(crate) mod comma;
mod containers;
mod credentials;
#[cfg(test)]
mod field_faults;
mod library_folders;
mod loading;
mod mesh;
mod outputs;
mod patch;
mod pause;
#[cfg(test)]
mod properties;
mod quota_check;
mod skip_reason;
#[cfg(test)]
mod tests;
mod variables;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use json_patch::Patch;
use serde_json::{Value, json};

pub(crate) use affinity::healthy_nodes_preferred;
pub(crate) use containers::security_context;
pub(crate) use pause::{blockage, pauses};
pub(crate) use quota_check::{LimitRange, Quota, QuotaCheck};
pub use skip_reason::SkipReason;

use self::containers::ContainerBase;
use self::patch::Additions;
use crate::config::Image;
use crate::keys::Keys;
use crate::names::*;
use crate::pod::Pod;
use crate::profile::{Policy, Profile, Run, Spec};

/// The installer's part in injection, which no profile can change.
#[derive(Clone, Debug)]
pub struct Injector {
    pub image: Image,
    /// The address that agents bind: the unspecified one of the cluster's IP family.
    pub listen: IpAddr,
    /// The operator's, from which agents get their credentials. An agent that has none answers nobody.
    pub(crate) keys: Option<Arc<Keys>>,
    /// Empty unless the installer has named it.
    pub cluster: String,
}

impl Injector {
    /// For a preview, made with no operator. Its agents answer nobody.
    pub fn offline(image: Image) -> Self {
        Self { image, listen: std::net::Ipv4Addr::UNSPECIFIED.into(), keys: None, cluster: String::new() }
    }
}

/// A pod that is about to be created.
pub struct NewPod<'a> {
    pub pod: &'a Value,
    pub namespace: &'a str,
    /// Differs from pod to pod, even where the pods are alike.
    pub seed: &'a str,
}

/// What the pod's namespace holds that bears on it.
#[derive(Debug, Default)]
pub struct NamespaceFacts {
    pub(crate) quota_check: QuotaCheck,
    /// Those that [`NewPod::config_maps`] names, as far as they could be read.
    pub config_maps: variables::ConfigMaps,
}

impl NewPod<'_> {
    /// The ConfigMaps that could set a variable which we would add, or `None` if no profile matches the pod.
    pub fn config_maps(&self, profiles: &[Arc<Profile>]) -> anyhow::Result<Option<BTreeSet<String>>> {
        let pod = Pod::read(self.pod)?;
        Ok(Policy::for_pod(profiles, &pod).map(|policy| {
            let sources = skip_reason::targets(&pod, policy)
                .flat_map(|(_, target)| variables::config_maps(target, policy.spec));
            sources.cloned().collect()
        }))
    }
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    Unmatched,
    /// The patch at most notes the skip reason, for the status.
    Skip {
        skip_reason: SkipReason,
        patch: Patch,
    },
    /// The patch is empty if the pod has everything already.
    Inject {
        patch: Patch,
        warnings: Vec<String>,
    },
}

impl Injector {
    /// `profiles` are those of the pod's namespace. After an error the pod must be admitted as it is.
    pub fn decide(
        &self,
        new_pod: &NewPod<'_>,
        profiles: &[Arc<Profile>],
        NamespaceFacts { quota_check, config_maps }: &NamespaceFacts,
    ) -> anyhow::Result<Decision> {
        let pod = Pod::read(new_pod.pod)?;
        let Some(policy) = Policy::for_pod(profiles, &pod) else {
            return Ok(Decision::Unmatched);
        };
        if let Some(skip_reason) = SkipReason::find(&pod, policy) {
            return Ok(Decision::Skip { skip_reason, patch: Patch::default() });
        }
        if skip_reason::targets(&pod, policy)
            .any(|(_, target)| variables::takes_another_profiler(target, config_maps))
        {
            return skip_and_note(new_pod, SkipReason::OtherProfiler);
        }
        if !pod.is_injected() && pause::covers(profiles, &pod) {
            return skip_and_note(new_pod, SkipReason::Paused);
        }

        let mut first_skip_reason = None;
        for mut resources in containers::resource_choices(&pod, policy.spec).map_err(anyhow::Error::msg)? {
            quota_check.decline_defaults(&mut resources);
            let (additions, warnings) = self.add_all(new_pod, &pod, policy, resources, config_maps)?;
            // An agent that is there already cannot be taken back.
            match quota_check
                .skip_reason(&pod, &Pod::read(additions.result())?)
                .filter(|_| !pod.is_injected())
            {
                None => return Ok(Decision::Inject { patch: additions.finish(), warnings }),
                skip_reason => first_skip_reason = first_skip_reason.or(skip_reason),
            }
        }
        skip_and_note(new_pod, first_skip_reason.expect("there is always a choice"))
    }

    fn add_all(
        &self,
        new_pod: &NewPod<'_>,
        pod: &Pod,
        policy: Policy<'_>,
        resources: Value,
        config_maps: &variables::ConfigMaps,
    ) -> anyhow::Result<(Additions, Vec<String>)> {
        let (_, workload) = skip_reason::targets(pod, policy).next().expect("none would be an obstacle");
        let template = ContainerBase::new(pod, workload, &self.image, resources);
        let mut additions = Additions::to(new_pod.pod);
        let mut warnings = Vec::new();
        let run = Run::of(pod);
        mark_job(&mut additions, &run, new_pod.namespace)?;
        self.add_containers(&mut additions, pod, &template, policy.spec, new_pod.seed)?;
        self.add_credentials(&mut additions, &run, new_pod.namespace)?;
        for target in skip_reason::targets(pod, policy) {
            warnings.extend(loading::load_plugin(&mut additions, target, policy.spec, config_maps)?);
        }
        if skip_reason::targets(pod, policy).any(|(_, target)| comma::is_in(pod, target)) {
            additions.set(&["metadata", "annotations"], OTHER_PROFILER_ANNOTATION, json!(comma::NAME))?;
            warnings.push(format!("the pod has Google's CoMMA too. {}", comma::ADVICE));
        }
        if pod.has_opted_out() {
            warnings.push(format!(
                "the cluster's policy does not let a pod opt out, so {INJECT_LABEL} is ignored"
            ));
        }
        mesh::exempt_agent(&mut additions, pod)?;
        if policy.spec.placement.avoid_degraded_nodes {
            affinity::avoid_degraded_nodes(&mut additions)?;
        }
        Ok((additions, warnings))
    }

    fn add_containers(
        &self,
        additions: &mut Additions,
        pod: &Pod,
        template: &ContainerBase,
        spec: &Spec,
        seed: &str,
    ) -> anyhow::Result<()> {
        let position = |name| pod.spec.init_containers.iter().position(|container| container.name == name);

        if !pod.spec.volumes.iter().any(|volume| volume.name == VOLUME) {
            additions.append(&["spec", "volumes"], containers::volume())?;
        }
        if position(INSTALL_CONTAINER).is_none() {
            additions.append(&["spec", "initContainers"], template.install(spec))?;
        }
        match position(AGENT_CONTAINER) {
            None => {
                let port = containers::free_port(pod, seed).ok_or(anyhow::anyhow!("no port is free"))?;
                let mut agent = template.agent(pod, self.listen, port);
                agent["env"] = outputs::variables(spec, &Run::of(pod), &self.cluster).into();
                additions.append(&["spec", "initContainers"], agent)?;
                let annotations = ["metadata", "annotations"];
                additions.set(&annotations, AGENT_PORT_ANNOTATION, json!(port.to_string()))?;
                additions.set(&annotations, PULL_ANNOTATION, json!(pause::pull_settings(&self.image)))?;
            }
            // A webhook older than native sidecars drops this field, and the pod then never starts.
            Some(index) if pod.spec.init_containers[index].restart_policy.is_none() => {
                let agent = ["spec", "initContainers", &index.to_string()];
                additions.set(&agent, "restartPolicy", json!("Always"))?;
            }
            Some(_) => {}
        }
        // A preview can give an agent to a workload that keeps no metadata for its pods.
        if let Some(port) = pod.agent().and_then(containers::port_of)
            && pod.annotation(AGENT_PORT_ANNOTATION).is_none()
        {
            additions.set(&["metadata", "annotations"], AGENT_PORT_ANNOTATION, json!(port.to_string()))?;
        }
        Ok(())
    }
}

fn skip_and_note(new_pod: &NewPod<'_>, skip_reason: SkipReason) -> anyhow::Result<Decision> {
    let mut additions = Additions::to(new_pod.pod);
    additions.set(&["metadata", "annotations"], SKIPPED_ANNOTATION, json!(skip_reason.name()))?;
    Ok(Decision::Skip { skip_reason, patch: additions.finish() })
}

/// A PodMonitor selects by the label, and copies the annotations to the job's series.
fn mark_job(additions: &mut Additions, run: &Run, namespace: &str) -> anyhow::Result<()> {
    additions.set(&["metadata", "labels"], JOB_ID_LABEL, json!(run.job_id(namespace)))?;
    additions.set(&["metadata", "annotations"], JOB_KIND_ANNOTATION, json!(run.kind))?;
    additions.set(&["metadata", "annotations"], JOB_NAME_ANNOTATION, json!(run.name))?;
    Ok(())
}
