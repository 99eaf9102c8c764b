//! How NCCL finds the plugin in a profiled container.
//!
//! The variable holds the plugin's file name, since NCCL 2.27.3 takes no path, and so the plugin is mounted on the
//! loader's default path. It is mounted under NCCL's default name too, for ranks that lose the variable, as over ssh.
//! `/etc/nccl.conf` would serve as well, but a mount there hides the image's fabric settings.

use serde_json::json;

use super::containers;
use super::library_folders::{DEFAULT_NAME, free_paths};
use super::patch::Additions;
use super::variables::{ConfigMaps, Variables};
use crate::names::{MOUNT_PATH, PLUGIN_FILE, PLUGIN_VARIABLE, VOLUME};
use crate::pod::Container;
use crate::profile::Spec;

/// Returns warnings.
pub(super) fn load_plugin(
    additions: &mut Additions,
    (index, container): (usize, &Container),
    spec: &Spec,
    maps: &ConfigMaps,
) -> anyhow::Result<Vec<String>> {
    let index = index.to_string();
    let (mounts, env) =
        (["spec", "containers", &index, "volumeMounts"], ["spec", "containers", &index, "env"]);
    let is_mounted =
        |path: &str| container.volume_mounts.iter().any(|it| it.name == VOLUME && it.path == path);
    let mut warnings = Vec::new();

    if !is_mounted(MOUNT_PATH) {
        additions.append(&mounts, containers::mount())?;
    }
    let variables = Variables::of(container, spec, maps);
    for (name, value) in &variables.missing {
        additions.append(&env, json!({"name": name, "value": value}))?;
    }
    if !variables.held_back.is_empty() {
        let names = variables.held_back.join(", ");
        warnings.push(format!("container {} has envFrom, which may set {names}: not added", container.name));
    }

    let added = variables.missing.iter().find(|(name, _)| *name == PLUGIN_VARIABLE).map(|&(_, value)| value);
    let value = added.or(container.variable(PLUGIN_VARIABLE).map(|variable| &*variable.value));
    let names = [DEFAULT_NAME].into_iter().chain(value.filter(|&value| value == PLUGIN_FILE));
    let paths = Vec::from_iter(names.flat_map(|name| free_paths(container, name)));
    for path in paths.iter().filter(|path| !is_mounted(path)) {
        let mount = json!({"name": VOLUME, "mountPath": path, "subPath": PLUGIN_FILE, "readOnly": true});
        additions.append(&mounts, mount)?;
    }
    if paths.is_empty() && value.is_none() {
        let name = &container.name;
        warnings
            .push(format!("container {name} has a volume over /usr/lib, so NCCL may not find the plugin"));
    }
    Ok(warnings)
}
