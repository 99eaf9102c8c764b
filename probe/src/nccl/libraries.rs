//! Where NCCL and CUDA's driver may be.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};

pub(super) const NCCL_VARIABLE: &str = "NCCLSCOPE_NCCL_LIBRARY";
const NCCL: &str = "libnccl.so.2";
const CUDA: &str = "libcuda.so.1";

/// In the order to try them. A bare name is for the loader to find.
pub(super) fn cuda() -> Vec<PathBuf> {
    // Where GKE mounts the driver.
    vec![CUDA.into(), Path::new("/usr/local/nvidia/lib64").join(CUDA)]
}

/// Most jobs use the copy that pip installed beside PyTorch, which the loader does not know of.
pub(super) fn nccl() -> Vec<PathBuf> {
    if let Some(chosen) = env::var_os(NCCL_VARIABLE).filter(|path| !path.is_empty()) {
        return vec![chosen.into()];
    }
    let path = env::var_os("PATH").unwrap_or_default();
    let on_path = env::split_paths(&path).filter_map(|bin| Some(bin.parent()?.to_owned()));
    let environments = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(env::var_os).map(PathBuf::from);
    let usual = ["/opt/conda", "/usr/local", "/usr"].map(PathBuf::from);
    let prefixes = environments.chain(on_path).chain(usual).filter(|prefix| prefix.is_absolute());
    let installed = prefixes.flat_map(|prefix| under(&prefix.join("lib"))).filter(|library| library.exists());
    [NCCL.into()].into_iter().chain(installed).collect()
}

fn under(lib: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(lib).into_iter().flatten().flatten();
    let pythons = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"python3"));
    let packages =
        pythons.flat_map(|python| ["site-packages", "dist-packages"].map(|name| python.path().join(name)));
    let libs = packages.map(|packages| packages.join("nvidia/nccl/lib")).chain([lib.to_owned()]);
    libs.map(|lib| lib.join(NCCL)).collect()
}
