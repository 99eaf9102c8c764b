//! An enforced default profile: the namespace's other profiles get its values in all fields but those that it allows.
//!
//! They inherit, and are not just checked, because the API server fills in each field that its author has left out. So
//! the installer can change a value without breaking them. The default profile says all that is needed, so a tenant
//! can read the policy, and `doctor` comes to the same result as the operator.

use std::sync::Arc;

use itertools::Itertools;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{Profile, Selector, Spec};
use crate::names::ALLOW_OVERRIDES_ANNOTATION;

/// These only choose which profile has a pod.
const ALWAYS_ALLOWED: [&str; 2] = ["podSelector", "priority"];
/// A message has room for no more.
const MAX_FIELDS_NAMED: usize = 8;

/// What enforcement has done to a profile.
#[derive(Clone, Debug, Default)]
pub struct Enforced {
    /// Says in which fields the stored spec is not the one in force.
    pub overruled: Option<String>,
    /// Whoever may not set `mode` may not opt a pod out by its label either.
    pub ignores_opt_out: bool,
    /// The only pods that `spec.restart` may evict. One that is inherited rests on the installer's word, since no author's
    /// right to evict was checked for it.
    pub restartable: Selector,
}

/// A namespace's enforced default profile.
pub struct Enforcement<'a> {
    name: &'a str,
    spec: &'a Spec,
    /// Paths below `spec`, such as `detection.stalls`.
    allowed: Vec<&'a str>,
}

/// All of one namespace's profiles, as they are in force.
pub fn in_force(stored: &[Arc<Profile>]) -> Vec<Arc<Profile>> {
    let Some(enforcement) = Enforcement::among(stored) else { return stored.to_vec() };
    stored.iter().map(|profile| Arc::new(enforcement.apply(profile))).collect()
}

impl<'a> Enforcement<'a> {
    /// Takes one namespace's profiles, as they are stored.
    pub fn among(profiles: &'a [Arc<Profile>]) -> Option<Self> {
        profiles.iter().find_map(|profile| {
            let listed = profile.annotations().get(ALLOW_OVERRIDES_ANNOTATION)?.split(',');
            let allowed =
                ALWAYS_ALLOWED.into_iter().chain(listed.filter(|it| !it.is_empty())).unique().collect();
            Some(Self { name: profile.name(), spec: profile.spec.as_ref().ok()?, allowed })
        })
    }

    /// For a profile that is being written: an error if its author has set what is not allowed, or else a warning if it
    /// inherits what is not the usual default.
    pub fn review(&self, profile: &Profile) -> Result<Option<String>, String> {
        let Some(spec) = profile.spec.as_ref().ok().filter(|_| profile.name() != self.name) else {
            return Ok(None);
        };
        let own = json!(spec);
        let (overruled, set) =
            (differences(&own, &self.merge(&own)), differences(&own, &json!(Spec::default())));
        let refused = Vec::from_iter(overruled.iter().filter(|field| set.contains(field)).cloned());
        if refused.is_empty() {
            return Ok(self.describe(&overruled));
        }
        Err(format!(
            "the cluster's policy does not let a profile set {}: leave that out, or ask the cluster's admin. You may \
             set {}. The other values come from the NcclProfile {}",
            list(&refused),
            self.allowed.join(", "),
            self.name
        ))
    }

    fn apply(&self, stored: &Profile) -> Profile {
        let mut profile = stored.clone();
        profile.enforced.ignores_opt_out = !self.allowed.contains(&"mode");
        if let Some(own) =
            stored.spec.as_ref().ok().filter(|_| stored.name() != self.name).map(|it| json!(it))
        {
            let merged = self.merge(&own);
            profile.enforced.overruled = self.describe(&differences(&own, &merged));
            if merged["restart"] != own["restart"] {
                profile.enforced.restartable = self.spec.pod_selector.clone();
            }
            profile.spec = serde_json::from_value(merged).map_err(|error| error.to_string());
            // It injects nothing, and so must not take pods from the default profile.
            if let Some(spec) = profile.spec.as_mut().ok().filter(|spec| spec.problem().is_some()) {
                spec.priority = i32::MIN;
            }
        }
        profile
    }

    fn merge(&self, own: &Value) -> Value {
        let mut merged = json!(self.spec);
        // A profile that says nothing of restarts has had no check of its author, and must not end the policy's dry run.
        let counts = |path: &&&str| own["restart"].is_object() || !path.starts_with("restart.");
        for path in self.allowed.iter().filter(counts) {
            // A null removes the field, and a patch would leave the entries of a map that `own` does not have.
            let nest = |leaf| path.rsplit('.').fold(leaf, |inner: Value, name| json!({name: inner}));
            json_patch::merge(&mut merged, &nest(Value::Null));
            json_patch::merge(&mut merged, &nest(path.split('.').fold(own, |it, name| &it[name]).clone()));
        }
        merged
    }

    fn describe(&self, fields: &[String]) -> Option<String> {
        let words =
            || format!("the cluster's policy sets {} as in the NcclProfile {}", list(fields), self.name);
        (!fields.is_empty()).then(words)
    }
}

/// The paths of the values that differ, such as `spec.detection.stalls.after`. A list is one value.
fn differences(ours: &Value, theirs: &Value) -> Vec<String> {
    fn below(path: String, ours: &Value, theirs: &Value) -> Vec<String> {
        let names = [ours, theirs].into_iter().filter_map(Value::as_object).flat_map(|it| it.keys()).unique();
        match ours.is_object() || theirs.is_object() {
            true => names.flat_map(|it| below(format!("{path}.{it}"), &ours[it], &theirs[it])).collect(),
            false => Vec::from_iter((ours != theirs).then_some(path)),
        }
    }
    below("spec".into(), ours, theirs).into_iter().sorted().collect()
}

fn list(fields: &[String]) -> String {
    let more = if fields.len() > MAX_FIELDS_NAMED { " and others" } else { "" };
    fields.iter().take(MAX_FIELDS_NAMED).join(", ") + more
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{gpu_pod, profile};
    use crate::names::{INJECT_LABEL, PROBE_LABEL};
    use crate::profile::Policy;

    fn default_profile(allowed: &str) -> Arc<Profile> {
        let spec = json!({
            "priority": -1000,
            "jobPercent": 50,
            "env": [{"name": "NCCL_DEBUG", "value": "WARN"}],
            "detection": {"links": {"slowFor": "90s"}},
            "prometheus": {"monitorLabels": {"example.com/team": "admins"}},
        });
        let mut default = Arc::unwrap_or_clone(profile("default", spec));
        default.annotations_mut().insert(ALLOW_OVERRIDES_ANNOTATION.into(), allowed.into());
        default.into()
    }

    fn own_in_force(allowed: &str, spec: Value) -> Arc<Profile> {
        in_force(&[default_profile(allowed), profile("own", spec)]).remove(1)
    }

    #[test]
    fn a_profile_keeps_the_allowed_fields_and_inherits_all_others() {
        let own = json!({
            "mode": "Off",
            "containers": ["other"],
            "podSelector": {"matchLabels": {"team": "llm"}},
            "detection": {"stalls": {"enabled": false, "after": "5m"}},
            "prometheus": {"monitorLabels": {"mine": "yes"}},
        });
        let expected = json!({
            "jobPercent": 50,
            "podSelector": {"matchLabels": {"team": "llm"}},
            "detection": {"links": {"slowFor": "90s"}, "stalls": {"after": "5m"}},
            "prometheus": {"monitorLabels": {"mine": "yes"}},
        });
        let found = own_in_force("detection.stalls.after,env,prometheus.monitorLabels", own);
        assert_eq!(found.spec, profile("own", expected).spec);
        assert_eq!(
            found.enforced.overruled.as_deref().unwrap(),
            "the cluster's policy sets spec.containers, spec.detection.links.slowFor, spec.detection.stalls.enabled, \
             spec.jobPercent, spec.mode as in the NcclProfile default"
        );
    }

    #[test]
    fn a_profile_is_refused_only_for_what_its_author_has_set_against_the_policy() {
        let profiles = [default_profile("detection.stalls,env,prometheus")];
        let review = |name, spec| Enforcement::among(&profiles).unwrap().review(&profile(name, spec));
        let refusal = review("own", json!({"mode": false, "jobPercent": 0, "priority": 3})).unwrap_err();
        assert!(refusal.contains("set spec.jobPercent, spec.mode: leave that out"), "{refusal}");
        assert!(
            refusal.contains("may set podSelector, priority, detection.stalls, env, prometheus."),
            "{refusal}"
        );

        let warning = review("own", json!({"detection": {"stalls": {"after": "5m"}}})).unwrap().unwrap();
        assert!(warning.contains("sets spec.detection.links.slowFor, spec.jobPercent as in"), "{warning}");
        let repeated = json!({"jobPercent": 50, "detection": {"links": {"slowFor": "1m 30s"}}});
        assert_eq!(review("own", repeated), Ok(None));
        assert_eq!(review("default", json!({"mode": "Off"})), Ok(None));
    }

    #[test]
    fn a_pods_label_opts_out_only_where_mode_is_allowed_or_the_pod_is_a_probes() {
        let opted_out = || gpu_pod("p").label(INJECT_LABEL, "False");
        let is_taken = |default, pod: crate::fixtures::RawPod| {
            Policy::for_pod(&in_force(&[default]), &pod.view()).is_some()
        };
        assert!(is_taken(default_profile(""), opted_out()));
        assert!(!is_taken(default_profile("mode"), opted_out()));
        assert!(!is_taken(default_profile(""), opted_out().label(PROBE_LABEL, "1234")));
        assert!(!is_taken(profile("default", json!({})), opted_out()));
    }

    #[test]
    fn a_profile_that_needs_an_edit_takes_no_pod_from_the_default() {
        let broken = json!({"agent": {"resources": {"requests": {"cpu": "2"}, "limits": {"cpu": "1"}}}});
        let profiles = in_force(&[default_profile("agent"), profile("own", broken)]);
        assert!(profiles[1].problem().is_some());
        assert_eq!(Policy::for_pod(&profiles, &gpu_pod("p").view()).unwrap().profile.name(), "default");
    }
}
