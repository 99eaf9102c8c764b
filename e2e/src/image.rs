//! A container image, put together from files on this machine. Nodes have no registry to pull from.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::Run;

/// An image that holds only what is added to it, and runs as a numeric user who is not root.
#[derive(Clone, Debug)]
pub struct Image {
    pub(crate) name: String,
    pub(crate) entrypoint: PathBuf,
    binaries: Vec<(PathBuf, PathBuf)>,
    folders: Vec<(PathBuf, PathBuf)>,
    files: Vec<PathBuf>,
}

impl Image {
    pub(crate) const USER: &str = "65532:65532";

    /// An image called `name`, whose entrypoint is a copy of `program` in `/usr/local/bin`.
    pub fn running(name: &str, program: PathBuf) -> Self {
        let entrypoint = Path::new("/usr/local/bin").join(program.file_name().unwrap_or_default());
        let binaries = vec![(program, entrypoint.clone())];
        Self { name: name.to_owned(), entrypoint, binaries, folders: Vec::new(), files: Vec::new() }
    }

    /// Puts a library beside the entrypoint, under `name`.
    pub fn with_library(mut self, library: PathBuf, name: &str) -> Self {
        self.binaries.push((library, self.entrypoint.with_file_name(name)));
        self
    }

    /// Puts the files of `folder` at the absolute path `at`.
    pub fn with_folder(mut self, folder: &Path, at: &str) -> Self {
        self.folders.push((folder.to_owned(), at.into()));
        self
    }

    /// Puts a file at the path that it has here, with any libraries that it needs.
    pub fn with_file(mut self, file: PathBuf) -> Self {
        self.files.push(file);
        self
    }

    /// Writes the image's file system under `root`.
    pub(crate) fn write_to(&self, root: &Path) -> Result<()> {
        for (binary, at) in &self.binaries {
            // Each node keeps the image in memory, and most of a debug build is symbols.
            Command::new("strip").arg(binary).arg("-o").arg(place(root, at)?).run()?;
            for library in libraries_of(binary)? {
                fs::copy(&library, place(root, &library)?)?;
            }
        }
        for file in &self.files {
            let libraries =
                if file.extension().is_some_and(|it| it == "py") { Vec::new() } else { libraries_of(file)? };
            for path in libraries.iter().chain([file]) {
                fs::copy(path, place(root, path)?)?;
            }
        }
        for (folder, at) in &self.folders {
            for file in fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))? {
                let file = file?;
                fs::copy(file.path(), place(root, &at.join(file.file_name()))?)?;
            }
        }
        Ok(())
    }
}

/// Where `path` of the image lies under `root`. Creates its folder.
fn place(root: &Path, path: &Path) -> Result<PathBuf> {
    let place = root.join(path.strip_prefix("/")?);
    fs::create_dir_all(place.parent().unwrap_or(root))?;
    Ok(place)
}

/// The loader and the shared libraries that `binary` needs. For a static one `ldd` fails, and lists none.
fn libraries_of(binary: &Path) -> Result<Vec<PathBuf>> {
    let listing =
        Command::new("ldd").arg(binary).env_remove("LD_LIBRARY_PATH").output().context("cannot run ldd")?;
    let path_in = |line: &str| Some(line[line.find('/')?..line.rfind(" (0x")?].into());
    Ok(String::from_utf8(listing.stdout)?.lines().filter_map(path_in).collect())
}
