//! Steers a pod away from the nodes that placement has marked. It is only a preference, so it can keep no pod waiting.

use serde_json::{Value, json};

use super::patch::Additions;
use crate::names::DEGRADED_LABEL;

const PREFERENCES: [&str; 4] =
    ["spec", "affinity", "nodeAffinity", "preferredDuringSchedulingIgnoredDuringExecution"];

/// A term of a node affinity's preferences.
pub(crate) fn healthy_nodes_preferred() -> Value {
    let unmarked = json!({"key": DEGRADED_LABEL, "operator": "DoesNotExist"});
    json!({"weight": 100, "preference": {"matchExpressions": [unmarked]}})
}

/// A pod that has a preference of its own about the label keeps that.
pub(super) fn avoid_degraded_nodes(additions: &mut Additions) -> anyhow::Result<()> {
    let at = |depth: usize| PREFERENCES[..depth].iter().fold(additions.result(), |parent, key| &parent[key]);
    let terms = at(PREFERENCES.len()).as_array().into_iter().flatten();
    let mut requirements =
        terms.filter_map(|term| term["preference"]["matchExpressions"].as_array()).flatten();
    if requirements.any(|requirement| requirement["key"] == DEGRADED_LABEL) {
        return Ok(());
    }
    let missing: Vec<_> = (1..PREFERENCES.len() - 1).filter(|&depth| at(depth + 1).is_null()).collect();
    for depth in missing {
        additions.set(&PREFERENCES[..depth], PREFERENCES[depth], json!({}))?;
    }
    Ok(additions.append(&PREFERENCES, healthy_nodes_preferred())?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::gpu_pod;

    #[test]
    fn the_preference_is_added_once_beside_the_pods_own_and_only_if_the_profile_asks() {
        let asks = || json!({"placement": {"avoidDegradedNodes": true}});
        let own =
            json!({"weight": 1, "preference": {"matchExpressions": [{"key": "zone", "operator": "Exists"}]}});
        let preferring = |terms: Value| json!({"nodeAffinity": {PREFERENCES[3]: terms}});
        let (ours, both) = (json!([healthy_nodes_preferred()]), json!([own, healthy_nodes_preferred()]));
        let mut mild = healthy_nodes_preferred();
        mild["weight"] = json!(5);
        for (before, after) in [
            (Value::Null, preferring(ours.clone())),
            (json!({"nodeAffinity": null}), preferring(ours.clone())),
            (json!({"podAffinity": {}}), json!({"podAffinity": {}, "nodeAffinity": {PREFERENCES[3]: ours}})),
            (preferring(json!([own])), preferring(both)),
            (preferring(json!([mild])), preferring(json!([mild]))),
        ] {
            let pod = gpu_pod("p").with("/spec/affinity", before.clone());
            assert_eq!(pod.clone().admitted(json!({})).0["spec"]["affinity"], before);
            assert_eq!(pod.admitted(asks()).admitted(asks()).0["spec"]["affinity"], after);
        }
    }
}
