//! The file that `--report` names. It is checked before the job, which may run for days, and replaced whole after it.

use std::fs::{self, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use ncclscope_report::Report;
use tempfile::NamedTempFile;

pub(super) struct ReportFile(PathBuf);

impl ReportFile {
    pub(super) fn prepare(path: PathBuf) -> Result<Self> {
        if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
            bail!("--report {}: reports are JSON, so give a name that ends in .json", path.display());
        }
        if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            bail!("--report {}: that is a folder; give a file's name", path.display());
        }
        match fs::metadata(&path) {
            Ok(file) if !file.is_file() => bail!("--report {}: that is not a plain file", path.display()),
            Err(error) if error.kind() != ErrorKind::NotFound => {
                bail!("--report {}: {error}", path.display())
            }
            _ => {}
        }
        draft_beside(&behind_links(&path))
            .with_context(|| format!("--report {}: its folder must exist and be writable", path.display()))?;
        Ok(Self(path))
    }

    /// If it cannot be written after all, the report goes to the temporary folder, and the error says so.
    pub(super) fn write(&self, report: &Report) -> Result<()> {
        let Err(error) = write_whole(&behind_links(&self.0), report) else { return Ok(()) };
        let spare = std::env::temp_dir().join(format!("ncclscope-report-{}.json", std::process::id()));
        let rescue = write_whole(&spare, report).map(|()| format!(" (it is in {} instead)", spare.display()));
        Err(error.context(format!(
            "cannot write the report to {}{}",
            self.0.display(),
            rescue.unwrap_or_default()
        )))
    }
}

fn write_whole(path: &Path, report: &Report) -> Result<()> {
    let mut draft = draft_beside(path)?;
    draft.write_all(report.to_json().as_bytes())?;
    if let Ok(earlier) = fs::metadata(path) {
        // Some file systems have no permissions to set.
        let _ = draft.as_file().set_permissions(earlier.permissions());
    }
    draft.persist(path)?;
    Ok(())
}

/// The file that a symbolic link stands for, which need not exist yet. Renaming onto the link would replace it.
fn behind_links(path: &Path) -> PathBuf {
    const MOST_LINKS: usize = 40;
    let follow = |link: &PathBuf| Some(link.parent()?.join(fs::read_link(link).ok()?));
    std::iter::successors(Some(path.to_owned()), follow).take(MOST_LINKS).last().unwrap_or_default()
}

fn draft_beside(path: &Path) -> std::io::Result<NamedTempFile> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let draft = tempfile::Builder::new()
        .prefix(".ncclscope-")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder);
    // Without the draft's random name, which would only confuse.
    draft.map_err(|error| error.kind().into())
}
