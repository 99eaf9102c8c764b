//! Builds the plugin that the binary carries, and names its file in `CARRIED_PLUGIN`.
//!
//! Stable Cargo cannot depend on a shared library as a file, so this runs Cargo again, in a folder of its own.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The full path of a plugin to carry instead. `make build` gives the one that it linked for an old glibc.
const PREBUILT: &str = "NCCLSCOPE_PREBUILT_PLUGIN";
const SOURCES: [&str; 7] = [
    "Cargo.lock",
    "Cargo.toml",
    "plugin/Cargo.toml",
    "plugin/build.rs",
    "plugin/src",
    "plugin/journal/Cargo.toml",
    "plugin/journal/src",
];

fn main() {
    println!("cargo::rerun-if-env-changed={PREBUILT}");
    let plugin = env::var_os(PREBUILT).map_or_else(build, PathBuf::from);
    println!("cargo::rustc-env=CARRIED_PLUGIN={}", plugin.display());
}

fn build() -> PathBuf {
    assert!(variable("CARGO_CFG_TARGET_OS") == "linux", "ncclscope runs on Linux only");
    for source in SOURCES {
        println!("cargo::rerun-if-changed=../{source}");
    }
    let (target, folder) = (variable("TARGET"), Path::new(&variable("OUT_DIR")).join("target"));
    let status = Command::new(variable("CARGO"))
        .args(["rustc", "--locked", "--manifest-path=../plugin/Cargo.toml", "--profile=plugin"])
        .args(["--crate-type=cdylib", "--target", &target])
        // The Cargo that runs this holds the lock on its own folders.
        .envs([("CARGO_TARGET_DIR", &folder), ("CARGO_BUILD_BUILD_DIR", &folder)])
        // Clippy.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .expect("cannot run Cargo");
    assert!(status.success(), "cannot build the plugin");
    folder.join(target).join("plugin/libnccl_profiler_scope.so")
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|error| panic!("{name}: {error}"))
}
