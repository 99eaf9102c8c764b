//! The reports that the demo leaves.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use ncclscope_e2e::built;

pub(crate) struct Pages {
    pub(crate) slow_link: PathBuf,
    pub(crate) hang: PathBuf,
}

impl Pages {
    /// In `target` itself, since a folder that root made there would be closed to the user's next demo. Someone who
    /// cannot write there gets a temporary folder.
    pub(crate) fn new() -> Result<Self> {
        let target = built("ncclscope")?.ancestors().nth(2).context("the build is in no folder")?.to_owned();
        let folder = match tempfile::tempfile_in(&target) {
            Ok(_) => target,
            Err(_) => tempfile::Builder::new().prefix("demo-").tempdir()?.keep(),
        };
        let [slow_link, hang] = ["demo-slow-link.html", "demo-hang.html"].map(|name| folder.join(name));
        for earlier in [&slow_link, &hang].into_iter().filter(|path| path.exists()) {
            fs::remove_file(earlier).with_context(|| format!("cannot remove {}", earlier.display()))?;
        }
        Ok(Self { slow_link, hang })
    }

    /// Fails unless each has the finding that the demo has promised.
    pub(crate) fn check(&self) -> Result<()> {
        for (path, title) in [(&self.slow_link, "Slow link: node3 → node0"), (&self.hang, "Hang: rank")] {
            let page = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
            ensure!(
                page.contains(title),
                "{} has no finding {title:?}. A busy machine can distort the jobs",
                path.display()
            );
        }
        Ok(())
    }
}
