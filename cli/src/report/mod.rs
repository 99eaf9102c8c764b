//! `ncclscope report`: a job's page from its JSON or from Prometheus, and what changed between two runs.

mod file;

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use ncclscope_report::Report;
use ncclscope_report::words::plain;

use crate::say;
pub(crate) use file::ReportFile;

const STANDARD_INPUT: &str = "-";
const MOST_MIB: u64 = 256;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A report's JSON, or - for standard input
    file: PathBuf,
    /// Where to write: .html for the page, .json for the data [default: the page, in this folder]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Say what got slower since the run that this JSON is of
    #[arg(long, value_name = "FILE")]
    against: Option<PathBuf>,
}

pub(crate) fn run(arguments: Arguments) -> ExitCode {
    report(arguments).map(|()| ExitCode::SUCCESS).unwrap_or_else(|error| {
        say(plain(&format!("{error:#}")));
        ExitCode::FAILURE
    })
}

fn report(Arguments { file, output, against }: Arguments) -> Result<()> {
    let output = output.or_else(|| against.is_none().then(|| default_output(&file)));
    let output = output.map(|path| ReportFile::prepare("--output", path)).transpose()?;
    let mut report = read(&file)?;
    if let Some(against) = &against {
        report.comparison = Some(report.against(&read(against)?, &name_of(against)));
    }
    if let Some(output) = output {
        output.write(&report)?;
        say(format_args!("wrote {}", plain(&output.path().display().to_string())));
    }
    let comparison = report.comparison.as_ref().filter(|_| against.is_some());
    let text = comparison.map_or_else(|| plain(&report.verdict()) + "\n", ToString::to_string);
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error).context("cannot print the result"),
        _ => Ok(()),
    }
}

fn default_output(file: &Path) -> PathBuf {
    let stem = file.file_stem().filter(|&stem| stem != STANDARD_INPUT).unwrap_or("report".as_ref());
    Path::new(stem).with_added_extension("html")
}

fn name_of(path: &Path) -> String {
    if path == Path::new(STANDARD_INPUT) { "standard input".into() } else { path.display().to_string() }
}

fn read(path: &Path) -> Result<Report> {
    let (name, mut bytes) = (name_of(path), Vec::new());
    let mut take = |from: &mut dyn Read| from.take((MOST_MIB << 20) + 1).read_to_end(&mut bytes);
    let outcome = match path == Path::new(STANDARD_INPUT) {
        true => take(&mut io::stdin()),
        false => File::open(path).and_then(|mut file| take(&mut file)),
    };
    outcome.with_context(|| format!("cannot read {name}"))?;
    ensure!(bytes.len() as u64 <= MOST_MIB << 20, "{name}: it is over {MOST_MIB} MiB, which no report is");
    Report::from_json(&bytes).context(name)
}
