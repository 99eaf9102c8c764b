//! The names of `--report` and `--trace`, and what becomes of files that already have them.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use ncclscope_rendezvous::messages::Member;
use ncclscope_rendezvous::{Launch, environment, slurm};

use crate::report::ReportFile;
use crate::say;

/// The report's file and the trace's. Only task 0 need be able to write them.
pub(super) fn prepare(
    report: Option<PathBuf>,
    trace: Option<PathBuf>,
    launch: &Launch,
) -> Result<[Option<ReportFile>; 2]> {
    let [report, trace] = [report, trace].map(|path| path.map(|it| slurm::file_name(&it, &environment)));
    let prepare = |flag, path: PathBuf| match (launch.member.number, launch.member.of) {
        (_, 1) => ReportFile::prepare(flag, path),
        // The other tasks start whatever this one does, and would wait for its ranks.
        (0, _) => ReportFile::prepare(flag, path.clone()).or_else(|error| {
            ReportFile::named(flag, path)
                .inspect(|_| say(format_args!("{error:#}. The job runs all the same")))
        }),
        _ => ReportFile::named(flag, path),
    };
    let report = report.map(|path| prepare("--report", path)).transpose()?;
    if let Some(path) = &trace {
        let named = format!("--trace {}", path.display());
        let is_json = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json"));
        ensure!(is_json, "{named}: a trace is JSON, so give a name that ends in .json");
        let is_taken = report.as_ref().is_some_and(|report| report.is(path));
        ensure!(!is_taken, "{named}: --report names that file too; give each its own");
    }
    Ok([report, trace.map(|path| prepare("--trace", path)).transpose()?])
}

/// For a task that has no collector but its own.
pub(super) fn of_part(file: &ReportFile, member: &Member) -> ReportFile {
    file.labelled(&format!("{}.task{}", member.node.replace('/', ""), member.number))
}

/// A job that Slurm has requeued had no say in the name. For any other, a script may rely on the file's being replaced.
pub(super) fn spare_earlier(file: &ReportFile, is_launched: bool) {
    match slurm::attempt(&environment).checked_sub(1) {
        Some(earlier) => keep(file, &format!("attempt{earlier}")),
        None if is_launched && file.path().exists() => say(format_args!(
            "{} is from an earlier run, and will be replaced. Under Slurm, %j in the name keeps each job's",
            file.path().display()
        )),
        None => {}
    }
}

/// Gives the file, if there is one, a name with this label.
pub(super) fn keep(file: &ReportFile, label: &str) {
    let name = file.path().display();
    match file.move_aside(label) {
        Ok(Some(kept)) => say(format_args!("the earlier {name} is kept as {}", kept.display())),
        Ok(None) => {}
        Err(error) => {
            say(format_args!("the earlier {name} cannot be renamed ({error}), and will be replaced"))
        }
    }
}
