//! What a pod needs to pull our image, and its agent to know the operator and Prometheus.

use ncclscope_protocol::proof::{KEY_VARIABLE, POD_UID_VARIABLE};
use ncclscope_server::token;
use serde_json::{Value, json};

use super::Injector;
use super::patch::Additions;
use crate::names::AGENT_CONTAINER;
use crate::profile::Run;

impl Injector {
    /// An agent that is there already gets them too, since `ncclscope inject` has none to give.
    pub(super) fn add_credentials(
        &self,
        additions: &mut Additions,
        run: &Run,
        namespace: &str,
    ) -> anyhow::Result<()> {
        for secret in &self.image.pull_secrets {
            if position(&additions.result()["spec"]["imagePullSecrets"], secret).is_none() {
                additions.append(&["spec", "imagePullSecrets"], json!({"name": secret}))?;
            }
        }
        let agent = position(&additions.result()["spec"]["initContainers"], AGENT_CONTAINER);
        let (Some(keys), Some(agent)) = (&self.keys, agent) else { return Ok(()) };
        let (index, job_token) =
            (agent.to_string(), json!(keys.job_token(namespace, &run.job_id(namespace))));
        let env = ["spec", "initContainers", &index, "env"];
        for (name, field, value) in [
            (KEY_VARIABLE, "value", json!(keys.public())),
            (POD_UID_VARIABLE, "valueFrom", json!({"fieldRef": {"fieldPath": "metadata.uid"}})),
            (token::VARIABLE, "value", job_token),
        ] {
            match position(&additions.result()["spec"]["initContainers"][agent]["env"], name) {
                None => additions.append(&env, json!({"name": name, field: value}))?,
                // A copied pod has the token of the job that it was copied from.
                Some(place) if name == token::VARIABLE => {
                    let variable = ["spec", "initContainers", &index, "env", &place.to_string()];
                    additions.set(&variable, field, value)?;
                    // The API server refuses a variable that has both.
                    additions.set(&variable, "valueFrom", Value::Null)?;
                }
                Some(_) => {}
            }
        }
        Ok(())
    }
}

/// Of a variable that is set twice, the last counts.
fn position(list: &Value, name: &str) -> Option<usize> {
    list.as_array()?.iter().rposition(|item| item["name"] == name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{RawPod, gpu_pod};

    fn token_of(pod: RawPod) -> String {
        pod.admitted(json!({})).view().metrics_token().unwrap().into()
    }

    #[test]
    fn a_jobs_pods_share_a_token_that_a_copy_in_another_job_does_not_keep() {
        let pod = |name, job| gpu_pod(name).label("ncclscope.dev/job", job);
        assert_eq!(token_of(pod("p", "a")), token_of(pod("q", "a")));
        assert_ne!(token_of(pod("p", "a")), token_of(pod("p", "b")));
        let copy = pod("p", "a").admitted(json!({})).label("ncclscope.dev/job", "b");
        assert_eq!(token_of(copy), token_of(pod("p", "b")));
    }

    #[test]
    fn a_token_from_a_secret_gives_way_and_leaves_a_valid_variable() {
        let own =
            json!([{"name": token::VARIABLE, "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}]);
        let pod =
            gpu_pod("p").admitted(json!({})).with("/spec/initContainers/1/env", own).admitted(json!({}));
        let expected = json!({"name": token::VARIABLE, "value": token_of(gpu_pod("p")), "valueFrom": null});
        assert_eq!(pod.0["spec"]["initContainers"][1]["env"][0], expected);
    }
}
