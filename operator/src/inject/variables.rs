//! The variables of a profiled container. `env` beats `envFrom`, so what we add could hide the user's value.

use std::collections::BTreeMap;

use crate::names::{JOURNALS_PATH, PLUGIN_PATH, PLUGIN_VARIABLE};
use crate::pod::Container;
use crate::profile::{Detail, Spec};

/// The data of ConfigMaps, by name.
pub(crate) type ConfigMaps = BTreeMap<String, BTreeMap<String, String>>;

/// Those to add, and the names of the profile's that are held back.
pub(super) fn missing<'a>(container: &Container, spec: &'a Spec) -> (Vec<(&'a str, &'a str)>, Vec<&'a str>) {
    let mut variables = vec![(PLUGIN_VARIABLE, PLUGIN_PATH), ("NCCL_SCOPE_DIR", JOURNALS_PATH)];
    if spec.detail == Detail::Operations {
        variables.push(("NCCL_SCOPE_DETAIL", "operations"));
    }
    let mut held_back = Vec::new();
    for extra in spec.env.iter().filter(|extra| container.variable(&extra.name).is_none()) {
        if container.env_from.iter().any(|source| extra.name.starts_with(&source.prefix)) {
            held_back.push(extra.name.as_str());
        } else if !variables.iter().any(|(name, _)| *name == extra.name) {
            variables.push((&extra.name, &extra.value));
        }
    }
    variables.retain(|(name, _)| container.variable(name).is_none());
    (variables, held_back)
}

/// Each ConfigMap from which the container may get its choice of profiler, with the key that would hold it.
pub(super) fn profiler_sources(container: &Container) -> impl Iterator<Item = (&String, &str)> {
    let sources = container.env_from.iter().filter(|_| container.variable(PLUGIN_VARIABLE).is_none());
    sources.filter_map(|source| {
        Some((&source.config_map_ref.as_ref()?.name, PLUGIN_VARIABLE.strip_prefix(&source.prefix)?))
    })
}

pub(super) fn takes_another_profiler(container: &Container, maps: &ConfigMaps) -> bool {
    let chosen = profiler_sources(container).filter_map(|(name, key)| maps.get(name)?.get(key)).last();
    chosen.is_some_and(|plugin| plugin != PLUGIN_PATH)
}
