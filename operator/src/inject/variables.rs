//! The variables of a profiled container. `env` beats `envFrom`, so what we add could hide the user's value.
//! Ours are the same in all pods of a job, because Ray and vLLM copy variables between pods.

use std::collections::BTreeMap;

use super::library_folders;
use crate::names::{
    DETAIL_VARIABLE, JOURNALS_PATH, NVTX_VARIABLE, PLUGIN_FILE, PLUGIN_PATH, PLUGIN_VARIABLE,
};
use crate::pod::Container;
use crate::profile::{Detail, LoadBy, Spec};

/// The data of the ConfigMaps that could be read, by name.
pub(crate) type ConfigMaps = BTreeMap<String, BTreeMap<String, String>>;

#[derive(Default)]
pub(super) struct Variables<'a> {
    pub missing: Vec<(&'a str, &'a str)>,
    /// Those of the profile's that a source which we cannot read may set.
    pub held_back: Vec<&'a str>,
}

impl<'a> Variables<'a> {
    pub(super) fn of(container: &Container, spec: &'a Spec, maps: &ConfigMaps) -> Self {
        let is_set =
            |name: &str| container.variable(name).is_some() || inherited(container, name, maps).is_some();
        let may_be_set =
            |name| sources(container, name).any(|(map, _)| map.is_none_or(|it| !maps.contains_key(it)));

        let plugin = match spec.load_by {
            LoadBy::Variable if library_folders::are_all_free(container) => Some(PLUGIN_FILE),
            LoadBy::Variable | LoadBy::Path => Some(PLUGIN_PATH),
            LoadBy::DefaultName => None,
        };
        let ours = [
            plugin.filter(|_| !may_be_set(PLUGIN_VARIABLE)).map(|plugin| (PLUGIN_VARIABLE, plugin)),
            Some(("NCCL_SCOPE_DIR", JOURNALS_PATH)),
            detail(spec),
            spec.nvtx.enabled.then_some((NVTX_VARIABLE, "1")),
        ];
        let missing = ours.into_iter().flatten().filter(|(name, _)| !is_set(name)).collect();
        let mut variables = Self { missing, ..Self::default() };
        for extra in spec.env.iter().filter(|extra| !is_set(&extra.name)) {
            if may_be_set(&extra.name) {
                variables.held_back.push(&extra.name);
            } else if !variables.adds(&extra.name) {
                variables.missing.push((&extra.name, &extra.value));
            }
        }
        variables
    }

    pub(super) fn adds(&self, name: &str) -> bool {
        self.missing.iter().any(|(missing, _)| *missing == name)
    }
}

pub(super) fn detail(spec: &Spec) -> Option<(&'static str, &'static str)> {
    (spec.detail == Detail::Operations).then_some((DETAIL_VARIABLE, "operations"))
}

/// The ConfigMaps that could set a variable which we would add.
pub(super) fn config_maps<'a>(container: &'a Container, spec: &'a Spec) -> impl Iterator<Item = &'a String> {
    let ours =
        [PLUGIN_VARIABLE, DETAIL_VARIABLE].into_iter().chain(spec.nvtx.enabled.then_some(NVTX_VARIABLE));
    let names = ours.chain(spec.env.iter().map(|extra| &*extra.name));
    names.flat_map(|name| sources(container, name)).filter_map(|(map, _)| map)
}

pub(super) fn takes_another_profiler(container: &Container, maps: &ConfigMaps) -> bool {
    container.variable(PLUGIN_VARIABLE).is_none()
        && inherited(container, PLUGIN_VARIABLE, maps).is_some_and(|plugin| !is_our_plugin(plugin))
}

fn inherited<'a>(container: &Container, name: &str, maps: &'a ConfigMaps) -> Option<&'a String> {
    sources(container, name).filter_map(|(map, key)| maps.get(map?)?.get(key)).last()
}

/// Each `envFrom` that could set a variable: its ConfigMap, if it is one, and the key that would hold the value.
fn sources<'a>(
    container: &'a Container,
    name: &'a str,
) -> impl Iterator<Item = (Option<&'a String>, &'a str)> {
    container.env_from.iter().filter_map(|source| {
        Some((source.config_map_ref.as_ref().map(|map| &map.name), name.strip_prefix(&source.prefix)?))
    })
}

/// Given a value of the variable.
pub(super) fn is_our_plugin(value: &str) -> bool {
    [PLUGIN_FILE, PLUGIN_PATH].contains(&value)
}
