//! `ncclscope inject`.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use ncclscope_manifest::{Format, MAX_BYTES, Preview};
use ncclscope_model::words::plain;

use crate::say;

const STANDARD_INPUT: &str = "-";

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A file of NcclProfiles [default: one whose spec is empty]
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
    /// How to print the objects
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml", ignore_case = true)]
    output: Format,
    /// The image of the added containers
    #[arg(long, default_value = concat!("ncclscope:", env!("CARGO_PKG_VERSION")))]
    image: String,
    /// Pods or workloads, in YAML or JSON, or - for standard input
    file: PathBuf,
}

pub(crate) fn run(arguments: Arguments) -> ExitCode {
    match inject(arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            say(plain(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

fn inject(Arguments { profile, output, image, file }: Arguments) -> Result<()> {
    let mut preview = Preview::new(&image).context("--image")?;
    if let Some(profile) = profile {
        ensure!(profile != file || file != Path::new(STANDARD_INPUT), "only one of the two files can be -");
        preview = with_bytes(&profile, |bytes| preview.with_profiles(bytes))?;
    }
    let injected = with_bytes(&file, |bytes| preview.inject(bytes, output))?;
    injected.notes.iter().for_each(|note| say(plain(note)));
    crate::print(injected.manifest.as_bytes())
}

/// Reads no further than shows a file to be too large, and names the file in any error.
fn with_bytes<T>(path: &Path, use_them: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    let is_standard = path == Path::new(STANDARD_INPUT);
    let name = if is_standard { "standard input".into() } else { path.display().to_string() };
    let mut bytes = Vec::new();
    let mut read = |from: &mut dyn Read| from.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes);
    let outcome =
        if is_standard { read(&mut io::stdin()) } else { File::open(path).and_then(|mut it| read(&mut it)) };
    outcome.with_context(|| format!("cannot read {name}"))?;
    use_them(&bytes).context(name)
}
