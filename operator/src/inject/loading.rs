//! How NCCL finds the plugin in a profiled container.
//!
//! A variable does not reach ranks that are started over ssh, and hides any value that we cannot see. With no
//! variable NCCL tries `libnccl-profiler.so` on the loader's default path, so in those cases the plugin is mounted
//! there too. `/etc/nccl.conf` would serve as well, but a mount there hides the image's fabric settings.

use serde_json::json;

use super::containers;
use super::patch::Additions;
use super::variables::{ConfigMaps, Variables};
use crate::names::{MOUNT_PATH, PLUGIN_FILE, PLUGIN_VARIABLE, VOLUME};
use crate::pod::Container;
use crate::profile::{Run, Spec};

const DEFAULT_NAME: &str = "libnccl-profiler.so";
/// Under `/usr`. Debian's loader searches the first, and Red Hat's the second.
const LIBRARY_FOLDERS: [&str; 2] = ["lib", "lib64"];

/// Returns warnings.
pub(super) fn load_plugin(
    additions: &mut Additions,
    run: &Run,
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

    let has_variable = variables.adds(PLUGIN_VARIABLE) || container.variable(PLUGIN_VARIABLE).is_some();
    if !has_variable || loses_its_environment(run, container) {
        let paths: Vec<_> = default_paths(container).collect();
        for path in paths.iter().filter(|path| !is_mounted(path)) {
            let mount = json!({"name": VOLUME, "mountPath": path, "subPath": PLUGIN_FILE, "readOnly": true});
            additions.append(&mounts, mount)?;
        }
        if paths.is_empty() {
            let name = &container.name;
            warnings.push(format!(
                "container {name} has a volume over /usr/lib, so NCCL may not find the plugin"
            ));
        }
    }
    Ok(warnings)
}

/// A mount point inside a volume of the user's would be left behind in it, or stop the pod if that is read-only.
fn default_paths(container: &Container) -> impl Iterator<Item = String> {
    let is_free = |folder: &&str| {
        let mut theirs = container.mounts().filter(|mount| mount.name != VOLUME);
        !theirs.any(|mount| {
            let parts: Vec<_> = mount.parts().collect();
            // Most images link /lib to /usr/lib.
            [*folder, DEFAULT_NAME].starts_with(parts.strip_prefix(&["usr"]).unwrap_or(&parts))
        })
    };
    LIBRARY_FOLDERS.into_iter().filter(is_free).map(|folder| format!("/usr/{folder}/{DEFAULT_NAME}"))
}

/// Whether a daemon may start its ranks, with an environment of the daemon's making.
fn loses_its_environment(run: &Run, container: &Container) -> bool {
    let is_daemon =
        |word: &String| word.contains("sshd") || word.contains("service ssh") || word.contains("slurmd");
    ["MPIJob", "NodeSet"].contains(&&*run.kind)
        || container.command.iter().chain(&container.args).any(is_daemon)
        || container.ports.iter().any(|port| [22, 2222].contains(&port.container_port) || port.name == "ssh")
        || container.volume_mounts.iter().flat_map(|mount| mount.parts()).any(|part| part == ".ssh")
}
