//! Pod in, patch out. Each thing we add is looked for by itself, because the API server may call again
//! after other webhooks have added containers, and a copied pod may carry any part of our work.

mod affinity;
mod containers;
mod credentials;
#[cfg(test)]
mod field_faults;
mod loading;
mod mesh;
mod obstacle;
mod outputs;
mod patch;
mod pause;
#[cfg(test)]
mod properties;
mod room;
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
pub(crate) use obstacle::Obstacle;
pub(crate) use pause::pauses;
pub(crate) use room::{LimitRange, Quota, Room};

use self::containers::Template;
use self::patch::Additions;
use crate::config::Image;
use crate::keys::Keys;
use crate::names::*;
use crate::pod::Pod;
use crate::profile::{Policy, Profile, Run, Spec};

/// The installer's part in injection, which no profile can change.
#[derive(Clone, Debug)]
pub(crate) struct Injector {
    pub image: Image,
    /// The address that agents bind: the unspecified one of the cluster's IP family.
    pub listen: IpAddr,
    /// The operator's, from which agents get their credentials. An agent that has none answers nobody.
    pub keys: Option<Arc<Keys>>,
    /// Empty unless the installer has named it.
    pub cluster: String,
}

/// A pod that is about to be created.
pub(crate) struct Arrival<'a> {
    pub pod: &'a Value,
    pub namespace: &'a str,
    /// Differs from pod to pod, even where the pods are alike.
    pub seed: &'a str,
}

/// What the pod's namespace holds that bears on it.
#[derive(Debug, Default)]
pub(crate) struct Surroundings {
    pub room: Room,
    /// Those that [`Arrival::config_maps`] names, as far as they could be read.
    pub config_maps: variables::ConfigMaps,
}

impl Arrival<'_> {
    /// The ConfigMaps that could set a variable which we would add, or `None` if no profile matches the pod.
    pub(crate) fn config_maps(&self, profiles: &[Arc<Profile>]) -> anyhow::Result<Option<BTreeSet<String>>> {
        let pod = Pod::read(self.pod)?;
        Ok(Policy::for_pod(profiles, &pod).map(|policy| {
            let sources = obstacle::targets(&pod, policy)
                .flat_map(|(_, target)| variables::config_maps(target, policy.spec));
            sources.cloned().collect()
        }))
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum Decision {
    Unmatched,
    /// The patch at most notes the obstacle, for the status.
    Skip {
        obstacle: Obstacle,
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
    pub(crate) fn decide(
        &self,
        arrival: &Arrival<'_>,
        profiles: &[Arc<Profile>],
        Surroundings { room, config_maps }: &Surroundings,
    ) -> anyhow::Result<Decision> {
        let pod = Pod::read(arrival.pod)?;
        let Some(policy) = Policy::for_pod(profiles, &pod) else {
            return Ok(Decision::Unmatched);
        };
        if let Some(obstacle) = Obstacle::find(&pod, policy) {
            return Ok(Decision::Skip { obstacle, patch: Patch::default() });
        }
        if obstacle::targets(&pod, policy)
            .any(|(_, target)| variables::takes_another_profiler(target, config_maps))
        {
            return skip_and_note(arrival, Obstacle::OtherProfiler);
        }
        if !pod.is_injected() && pause::covers(profiles, &pod) {
            return skip_and_note(arrival, Obstacle::Paused);
        }

        let mut first_obstacle = None;
        for mut resources in containers::resource_choices(&pod, policy.spec).map_err(anyhow::Error::msg)? {
            room.decline_defaults(&mut resources);
            let (additions, warnings) = self.add_all(arrival, &pod, policy, resources, config_maps)?;
            // An agent that is there already cannot be taken back.
            match room.obstacle(&pod, &Pod::read(additions.result())?).filter(|_| !pod.is_injected()) {
                None => return Ok(Decision::Inject { patch: additions.finish(), warnings }),
                obstacle => first_obstacle = first_obstacle.or(obstacle),
            }
        }
        skip_and_note(arrival, first_obstacle.expect("there is always a choice"))
    }

    fn add_all(
        &self,
        arrival: &Arrival<'_>,
        pod: &Pod,
        policy: Policy<'_>,
        resources: Value,
        config_maps: &variables::ConfigMaps,
    ) -> anyhow::Result<(Additions, Vec<String>)> {
        let (_, workload) = obstacle::targets(pod, policy).next().expect("none would be an obstacle");
        let template = Template::new(pod, workload, &self.image, resources);
        let mut additions = Additions::to(arrival.pod);
        let mut warnings = Vec::new();
        let run = Run::of(pod);
        mark_job(&mut additions, &run, arrival.namespace)?;
        self.add_containers(&mut additions, pod, &template, policy.spec, arrival.seed)?;
        self.add_credentials(&mut additions, &run, arrival.namespace)?;
        for target in obstacle::targets(pod, policy) {
            warnings.extend(loading::load_plugin(&mut additions, &run, target, policy.spec, config_maps)?);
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
        template: &Template,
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
        Ok(())
    }
}

fn skip_and_note(arrival: &Arrival<'_>, obstacle: Obstacle) -> anyhow::Result<Decision> {
    let mut additions = Additions::to(arrival.pod);
    additions.set(&["metadata", "annotations"], SKIPPED_ANNOTATION, json!(obstacle.name()))?;
    Ok(Decision::Skip { obstacle, patch: additions.finish() })
}

/// A PodMonitor selects by the label, and copies the annotations to the job's series.
fn mark_job(additions: &mut Additions, run: &Run, namespace: &str) -> anyhow::Result<()> {
    additions.set(&["metadata", "labels"], JOB_ID_LABEL, json!(run.job_id(namespace)))?;
    additions.set(&["metadata", "annotations"], JOB_KIND_ANNOTATION, json!(run.kind))?;
    additions.set(&["metadata", "annotations"], JOB_NAME_ANNOTATION, json!(run.name))?;
    Ok(())
}
