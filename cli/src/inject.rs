//! `ncclscope inject`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use ncclscope_manifest::{Format, MAX_BYTES, Preview};
use ncclscope_model::words::plain;

use crate::input::{STANDARD_INPUT, parse};
use crate::say;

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
    inject(arguments).map(|()| ExitCode::SUCCESS).unwrap_or_else(|error| {
        say(plain(&format!("{error:#}")));
        ExitCode::FAILURE
    })
}

fn inject(Arguments { profile, output, image, file }: Arguments) -> Result<()> {
    let mut preview = Preview::new(&image).context("--image")?;
    if let Some(profile) = profile {
        ensure!(profile != file || file != Path::new(STANDARD_INPUT), "only one of the two files can be -");
        preview = parse(&profile, MAX_BYTES, |bytes| preview.with_profiles(bytes))?;
    }
    let injected = parse(&file, MAX_BYTES, |bytes| preview.inject(bytes, output))?;
    injected.notes.iter().for_each(|note| say(plain(note)));
    crate::print(injected.manifest.as_bytes())
}
