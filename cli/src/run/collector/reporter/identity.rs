//! What a job is called. Its other arguments are left out: they can hold secrets, and reports are passed around.

use std::ffi::OsString;
use std::path::Path;

use ncclscope_report::{Id, Job};

const SCRIPTS: [&str; 2] = ["py", "sh"];
const VARIABLES: [(&str, &str); 5] = [
    ("Slurm job", "SLURM_JOB_ID"),
    ("Slurm step", "SLURM_STEP_ID"),
    ("PBS job", "PBS_JOBID"),
    ("LSF job", "LSB_JOBID"),
    ("Torch run", "TORCHELASTIC_RUN_ID"),
];

pub(in crate::run) fn of(
    name: Option<String>,
    command: &[OsString],
    variable: impl Fn(&str) -> Option<String>,
) -> Job {
    let is_script = |word: &&OsString| {
        let is_bare = word.to_str().is_some_and(|word| !word.contains([' ', '=', '\n']));
        is_bare && SCRIPTS.iter().any(|ending| Path::new(word).extension() == Some(ending.as_ref()))
    };
    let named = command.first().into_iter().chain(command.iter().skip(1).find(is_script));
    let words: Vec<_> =
        named.filter_map(|word| Some(Path::new(word).file_name()?.to_string_lossy())).collect();
    let host = Id::new("Host", rustix::system::uname().nodename().to_string_lossy());
    let scheduled = VARIABLES.into_iter().filter_map(|(name, key)| Some(Id::new(name, variable(key)?)));
    let ids = scheduled.filter(|id| !id.value.is_empty()).chain([host]).collect();
    Job {
        name: name.filter(|name| !name.trim().is_empty()).unwrap_or(words.join(" ")),
        ids,
        ..Job::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_goes_by_its_program_and_script_and_its_arguments_stay_private() {
        let command =
            ["/usr/bin/torchrun", "--token=a.py", "src/train.py", "--key", "secret"].map(OsString::from);
        let job = of(None, &command, |name| (name == "SLURM_JOB_ID").then(|| "4711".into()));
        assert_eq!((job.name.as_str(), &job.ids[0]), ("torchrun train.py", &Id::new("Slurm job", "4711")));
    }
}
