//! The agent's requests and limits. A value that the API server or the kubelet would refuse stops the
//! job's pod, so each is checked here first.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::quantity::Quantity;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Resources {
    /// What the scheduler reserves. Defaults to the limits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    requests: Option<Amounts>,
    /// The most that the agent may use. Defaults to 200m and 128Mi, or to the requests if they are higher.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    limits: Option<Amounts>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Amounts {
    /// CPU, such as 200m. A limit is from 10m to 8.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    cpu: Option<Quantity>,
    /// Memory, such as 128Mi. A limit is from 64Mi to 8Gi.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    memory: Option<Quantity>,
}

struct ResourceBounds {
    name: &'static str,
    default: &'static str,
    least: &'static str,
    most: &'static str,
}

const CPU: ResourceBounds = ResourceBounds { name: "cpu", default: "200m", least: "10m", most: "8" };
const MEMORY: ResourceBounds =
    ResourceBounds { name: "memory", default: "128Mi", least: "64Mi", most: "8Gi" };

impl Resources {
    /// A container's `resources`, with every request and limit set, as a quota demands.
    pub fn resolve(&self, guaranteed: bool) -> Result<Value, String> {
        let requests = self.requests.clone().unwrap_or_default();
        let limits = self.limits.clone().unwrap_or_default();
        let (cpu_request, cpu) = CPU.resolve(requests.cpu, limits.cpu)?;
        let (memory_request, memory) = MEMORY.resolve(requests.memory, limits.memory)?;
        // A whole CPU there is one that the agent has to itself, and a kubelet can refuse a pod over an odd one.
        let whole = cpu.amount().filter(|cpus| guaranteed && cpus.fract() == 0.0);
        let cpu = whole.map_or(cpu, |cpus| format!("{}m", cpus * 1e3 - 1.0).as_str().into());
        let limits = json!({"cpu": cpu, "memory": memory});
        let requests =
            if guaranteed { limits.clone() } else { json!({"cpu": cpu_request, "memory": memory_request}) };
        Ok(json!({"requests": requests, "limits": limits}))
    }
}

impl ResourceBounds {
    fn resolve(
        &self,
        request: Option<Quantity>,
        limit: Option<Quantity>,
    ) -> Result<(Quantity, Quantity), String> {
        let Self { name, default, least, most } = *self;
        let amount = |text: &str| Quantity::from(text).amount();
        let limit = limit
            .or_else(|| request.clone().filter(|request| request.amount() > amount(default)))
            .unwrap_or_else(|| default.into());
        let request = request.unwrap_or_else(|| limit.clone());
        if !(amount(least)..=amount(most)).contains(&limit.amount()) {
            return Err(format!("spec.agent.resources: {name} is {limit}, must be from {least} to {most}"));
        }
        if !(Some(0.0)..=limit.amount()).contains(&request.amount()) {
            return Err(format!(
                "spec.agent.resources.requests.{name}: got {request}, must be from 0 to the limit of {limit}"
            ));
        }
        Ok((request, limit))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(resources: Value, guaranteed: bool) -> Result<Value, String> {
        Resources::deserialize(resources).unwrap().resolve(guaranteed)
    }

    #[test]
    fn what_is_left_out_is_filled_in_so_that_requests_fit_limits() {
        let asked = json!({"requests": {"cpu": "50m", "memory": "1Gi"}});
        let limits = json!({"cpu": "200m", "memory": "1Gi"});
        assert_eq!(
            resolve(asked.clone(), false),
            Ok(json!({"requests": asked["requests"], "limits": limits}))
        );
        assert_eq!(resolve(asked, true), Ok(json!({"requests": limits, "limits": limits})));
    }

    #[test]
    fn the_agent_of_a_guaranteed_pod_takes_no_core_for_itself() {
        assert_eq!(resolve(json!({"limits": {"cpu": 1}}), true).unwrap()["requests"]["cpu"], "999m");
    }

    #[test]
    fn values_that_would_stop_a_pod_are_refused_by_name() {
        for (resources, complaint) in [
            (json!({"limits": {"memory": "128m"}}), "memory is 128m, must be from 64Mi to 8Gi"),
            (json!({"limits": {"cpu": 200}}), "cpu is 200, must be from 10m to 8"),
            (json!({"requests": {"cpu": 2}, "limits": {"cpu": 1}}), "requests.cpu: got 2"),
            (json!({"requests": {"memory": "128MB"}}), "requests.memory: got 128MB"),
        ] {
            let error = resolve(resources, false).unwrap_err();
            assert!(error.contains(complaint), "{error}");
        }
    }
}
