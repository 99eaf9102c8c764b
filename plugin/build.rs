//! NCCL unloads the plugin after its last communicator and loads it again for the next. Staying loaded
//! keeps one journal per process, and the fork handler valid.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
