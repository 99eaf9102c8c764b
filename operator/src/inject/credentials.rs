//! What a pod needs to pull our image, and its agent to know the operator. Neither is a secret.

use ncclscope_model::proof::{KEY_VARIABLE, POD_UID_VARIABLE};
use serde_json::{Value, json};

use super::Injector;
use super::patch::Additions;
use crate::names::AGENT_CONTAINER;

impl Injector {
    /// An agent that is there already gets the key too, since `ncclscope inject` has none to give.
    pub(super) fn add_credentials(&self, additions: &mut Additions) -> anyhow::Result<()> {
        for secret in &self.image.pull_secrets {
            if position(&additions.result()["spec"]["imagePullSecrets"], secret).is_none() {
                additions.append(&["spec", "imagePullSecrets"], json!({"name": secret}))?;
            }
        }
        let agent = position(&additions.result()["spec"]["initContainers"], AGENT_CONTAINER);
        let (Some(key), Some(agent)) = (&self.operator_key, agent) else { return Ok(()) };
        let uid = json!({"fieldRef": {"fieldPath": "metadata.uid"}});
        for (name, field, value) in
            [(KEY_VARIABLE, "value", json!(key)), (POD_UID_VARIABLE, "valueFrom", uid)]
        {
            if position(&additions.result()["spec"]["initContainers"][agent]["env"], name).is_none() {
                let env = ["spec", "initContainers", &agent.to_string(), "env"];
                additions.append(&env, json!({"name": name, field: value}))?;
            }
        }
        Ok(())
    }
}

fn position(list: &Value, name: &str) -> Option<usize> {
    list.as_array()?.iter().position(|item| item["name"] == name)
}
