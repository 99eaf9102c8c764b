//! The file that a report goes to. It is checked before the work, which may take days, and replaced whole.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use ncclscope_report::Report;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

/// JSON can carry any `OsString`, but not any path.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "OsString", into = "OsString")]
pub(crate) struct ReportFile(PathBuf);

impl From<OsString> for ReportFile {
    fn from(path: OsString) -> Self {
        Self(path.into())
    }
}

impl From<ReportFile> for OsString {
    fn from(file: ReportFile) -> Self {
        file.0.into()
    }
}

impl ReportFile {
    /// Checks the name alone. `flag` is what the user named the path with, for messages.
    pub(crate) fn named(flag: &str, path: PathBuf) -> Result<Self> {
        if !["html", "htm", "json"].iter().any(|ending| has_ending(&path, ending)) {
            bail!(
                "{flag} {}: give a name that ends in .json for the data, or in .html for the page",
                path.display()
            );
        }
        Ok(Self(path))
    }

    /// Checks that it can be written too.
    pub(crate) fn prepare(flag: &str, path: PathBuf) -> Result<Self> {
        Self::named(flag, path)?.if_writable(flag)
    }

    pub(super) fn prepare_bundle(flag: &str, path: PathBuf) -> Result<Self> {
        if !is_bundle(&path) {
            bail!("{flag} {}: give a bundle a name that ends in .tar.gz", path.display());
        }
        Self(path).if_writable(flag)
    }

    fn if_writable(self, flag: &str) -> Result<Self> {
        let Self(path) = self;
        let named = format!("{flag} {}", path.display());
        if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            bail!("{named}: that is a folder; give a file's name");
        }
        match fs::metadata(&path) {
            Ok(file) if !file.is_file() => bail!("{named}: that is not a plain file"),
            Err(error) if error.kind() != ErrorKind::NotFound => bail!("{named}: {error}"),
            _ => {}
        }
        draft_beside(&behind_links(&path))
            .with_context(|| format!("{named}: its folder must exist and be writable"))?;
        Ok(Self(path))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    /// `job.html` as `job.LABEL.html`.
    pub(crate) fn labelled(&self, label: &str) -> Self {
        let mut ending = OsString::from(format!("{label}."));
        ending.push(self.0.extension().unwrap_or_default());
        Self(self.0.with_extension(ending))
    }

    /// Renames the file, if there is one, to a labelled name that is free.
    pub(crate) fn move_aside(&self, label: &str) -> std::io::Result<Option<PathBuf>> {
        let file = Self(behind_links(&self.0));
        let mut names = [label.to_owned()].into_iter().chain((2..).map(|number| format!("{label}-{number}")));
        let free = names.find_map(|label| Some(file.labelled(&label).0).filter(|name| !name.exists()));
        free.filter(|_| file.0.exists()).map(|name| fs::rename(&file.0, &name).map(|()| name)).transpose()
    }

    /// Whether the other path leads to this file too, which need not exist yet.
    pub(crate) fn is(&self, other: &Path) -> bool {
        let whole = |path| fs::canonicalize(path).or_else(|_| std::path::absolute(path)).ok();
        whole(self.path()) == whole(other)
    }

    pub(crate) fn is_page(&self) -> bool {
        !has_ending(&self.0, "json")
    }

    /// As the page or as JSON, by the file's name.
    pub(crate) fn write(&self, report: &Report) -> Result<()> {
        self.write_text(&self.text_of(report))
    }

    pub(crate) fn write_text(&self, text: &str) -> Result<()> {
        self.write_bytes(text.as_bytes())
    }

    /// If it cannot be written after all, the bytes go to the temporary folder, and the error says so.
    pub(super) fn write_bytes(&self, bytes: &[u8]) -> Result<()> {
        let Err(error) = write_whole(&behind_links(&self.0), bytes) else { return Ok(()) };
        let ending = if is_bundle(&self.0) {
            "tar.gz"
        } else if self.is_page() {
            "html"
        } else {
            "json"
        };
        let rescue =
            write_privately(ending, bytes).map(|spare| format!(" (it is in {} instead)", spare.display()));
        let (path, rescue) = (self.0.display(), rescue.unwrap_or_default());
        Err(error.context(format!("cannot write the report to {path}{rescue}")))
    }

    /// For a report that a later one will replace, and that is no loss.
    pub(crate) fn try_to_write(&self, report: &Report) {
        let _ = write_whole(&behind_links(&self.0), self.text_of(report).as_bytes());
    }

    fn text_of(&self, report: &Report) -> String {
        if self.is_page() { report.to_html() } else { report.to_json() }
    }
}

pub(super) fn is_bundle(path: &Path) -> bool {
    has_ending(path, "tgz") || (has_ending(path, "gz") && has_ending(&path.with_extension(""), "tar"))
}

fn has_ending(path: &Path, ending: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(ending))
}

fn write_whole(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut draft = draft_beside(path)?;
    draft.write_all(bytes)?;
    if let Ok(earlier) = fs::metadata(path) {
        // Some file systems have no permissions to set.
        let _ = draft.as_file().set_permissions(earlier.permissions());
    }
    draft.persist(path)?;
    Ok(())
}

/// The temporary folder is everybody's, where the report's own may not have been.
fn write_privately(ending: &str, bytes: &[u8]) -> Result<PathBuf> {
    let mut spare =
        tempfile::Builder::new().prefix("ncclscope-report-").suffix(&format!(".{ending}")).tempfile()?;
    spare.write_all(bytes)?;
    Ok(spare.keep()?.1)
}

/// The file that a symbolic link stands for, which need not exist yet. Renaming onto the link would replace it.
fn behind_links(path: &Path) -> PathBuf {
    const MAX_LINKS: usize = 40;
    // In a shared folder, another user's link could lead to any file of ours.
    let is_trusted = |it: fs::Metadata| [0, rustix::process::geteuid().as_raw()].contains(&it.uid());
    let follow = |link: &PathBuf| {
        let target = fs::read_link(link).ok().filter(|_| link.symlink_metadata().is_ok_and(is_trusted))?;
        Some(link.parent()?.join(target))
    };
    std::iter::successors(Some(path.to_owned()), follow).take(MAX_LINKS).last().unwrap_or_default()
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
