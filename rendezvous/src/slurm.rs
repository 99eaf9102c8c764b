//! What Slurm's variables say, and its patterns for nodes and files.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use crate::launch::{Launched, MAX_TASKS, Tasks};
use crate::{Meeting, Variables};

pub(crate) const PTY_VARIABLE: &str = "SLURM_PTY_PORT";
/// As in sbatch.
const MAX_PADDING: usize = 10;

/// `None` outside a step that srun started, and in an interactive shell, beside which no other task runs us.
pub(crate) fn step(variables: Variables<'_>) -> Option<Launched> {
    let number = |name: &str| variables(name)?.parse::<u32>().ok();
    let count = number("SLURM_STEP_NUM_TASKS").filter(|&count| count <= MAX_TASKS)?;
    let (job, step, task) = (number("SLURM_JOB_ID")?, number("SLURM_STEP_ID")?, number("SLURM_PROCID")?);
    let on_nodes = || {
        let nodes = hosts(&variables("SLURM_STEP_NODELIST")?)?;
        let counts = repeated(&variables("SLURM_STEP_TASKS_PER_NODE")?)?;
        Some(Tasks::OnNodes(nodes.into_iter().zip(counts).collect())).filter(|it| it.count() == count)
    };
    let cluster = variables("SLURM_CLUSTER_NAME").unwrap_or_default().replace('/', "");
    let name = format!("{job}.{step}.{}.{cluster}", attempt(variables));
    let meeting = Meeting::published(name, variables("SLURM_SUBMIT_DIR").map(Into::into), variables);
    let tasks = on_nodes().unwrap_or(Tasks::Numbered(count, "Slurm".into()));
    variables(PTY_VARIABLE).is_none().then_some((task, tasks, Some(meeting)))
}

/// How often the job has been requeued.
pub fn attempt(variables: Variables<'_>) -> u32 {
    variables("SLURM_RESTART_COUNT").and_then(|count| count.parse().ok()).unwrap_or(0)
}

/// Whether Slurm set the variables for this node, and no other launcher has carried them here.
pub(crate) fn is_of_this_node(variables: Variables<'_>) -> bool {
    ["OMPI_COMM_WORLD_RANK", "MPI_LOCALRANKID"].into_iter().all(|name| variables(name).is_none())
}

/// The switches or blocks above this node, the nearest first.
pub(crate) fn topology(variables: Variables<'_>) -> Vec<String> {
    let [kinds, names] = ["SLURM_TOPOLOGY_ADDR_PATTERN", "SLURM_TOPOLOGY_ADDR"]
        .map(|name| variables(name).unwrap_or_default());
    let levels =
        kinds.split('.').zip(names.split('.')).filter(|(kind, name)| *kind != "node" && !name.is_empty());
    let mut groups = Vec::from_iter(levels.map(|(kind, name)| format!("{kind}={name}")));
    groups.reverse();
    groups
}

/// The names in a list such as `gpu[01-03,7],rack[1-2]n[0-1]`.
fn hosts(list: &str) -> Option<Vec<String>> {
    let mut is_inside = false;
    let parts = list.split(|letter| {
        is_inside = letter == '[' || (is_inside && letter != ']');
        letter == ',' && !is_inside
    });
    let mut all = Vec::new();
    for mut rest in parts {
        let mut names = vec![String::new()];
        while let Some((text, after)) = rest.split_once('[') {
            let (ranges, after) = after.split_once(']')?;
            let mut longer = Vec::new();
            for (name, range) in
                names.iter().flat_map(|name| ranges.split(',').map(move |range| (name, range)))
            {
                let (first, last) = range.split_once('-').unwrap_or((range, range));
                for number in first.parse::<u64>().ok()?..=last.parse().ok()? {
                    longer.push(format!("{name}{text}{number:0width$}", width = first.len()));
                    (all.len() + longer.len() <= MAX_TASKS as usize).then_some(())?;
                }
            }
            (names, rest) = (longer, after);
        }
        all.extend(names.into_iter().map(|name| name + rest));
    }
    Some(all)
}

/// The numbers in a list such as `8(x3),4`.
fn repeated(list: &str) -> Option<Vec<u32>> {
    let mut all = Vec::new();
    for part in list.split(',') {
        let (count, times) = part.trim_end_matches(')').split_once("(x").unwrap_or((part, "1"));
        let (count, times): (u16, u16) = (count.parse().ok()?, times.parse().ok()?);
        all.extend(std::iter::repeat_n(u32::from(count), times.into()));
    }
    (all.iter().map(|&count| u64::from(count)).sum::<u64>() <= MAX_TASKS.into()).then_some(all)
}

/// Fills in `%j` and the like, as sbatch does in `--output`. What Slurm has not set stays as it is.
pub fn file_name(pattern: &Path, variables: Variables<'_>) -> PathBuf {
    let mut rest = pattern.as_os_str().as_bytes();
    let Some(job) = variables("SLURM_JOB_ID") else { return pattern.into() };
    if rest.contains(&b'\\') {
        return OsString::from_vec(rest.iter().copied().filter(|&byte| byte != b'\\').collect()).into();
    }
    let mut name = Vec::new();
    while let Some((&byte, after)) = rest.split_first() {
        let (digits, after_digits) =
            after.split_at(after.iter().take_while(|it| it.is_ascii_digit()).count());
        let width = str::from_utf8(digits).ok().and_then(|it| it.parse().ok()).unwrap_or(0).min(MAX_PADDING);
        let padded = |number: String| format!("{number:0>width$}");
        let step = || variables("SLURM_STEP_ID");
        let value = after_digits.first().filter(|_| byte == b'%').and_then(|letter| match letter {
            b'%' => Some("%".into()),
            b'j' => Some(padded(job.clone())),
            b'J' => Some(padded(job.clone()) + &step().map(|step| format!(".{step}")).unwrap_or_default()),
            b'A' => Some(padded(variables("SLURM_ARRAY_JOB_ID").unwrap_or(job.clone()))),
            b'a' => Some(padded(variables("SLURM_ARRAY_TASK_ID").unwrap_or((u32::MAX - 1).to_string()))),
            b's' => Some(step().map_or("batch".into(), padded)),
            b't' => variables("SLURM_PROCID").map(padded),
            b'n' => variables("SLURM_NODEID").map(padded),
            b'N' => variables("SLURMD_NODENAME"),
            b'u' => variables("SLURM_JOB_USER").or(variables("USER")),
            b'x' => variables("SLURM_JOB_NAME"),
            _ => None,
        });
        rest = if value.is_some() { &after_digits[1..] } else { after };
        name.extend(value.map_or(vec![byte], String::into_bytes));
    }
    OsString::from_vec(name).into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::variables;

    #[test]
    fn a_list_of_hosts_keeps_its_zeros_and_its_order() {
        let expected = "gpu08 gpu09 gpu10 gpu3 login r1n0-ib r1n1-ib r2n0-ib r2n1-ib";
        assert_eq!(hosts("gpu[08-10,3],login,r[1-2]n[0-1]-ib").unwrap().join(" "), expected);
        assert_eq!([hosts("a[1-"), hosts("a[x]"), hosts("a[0-99999999999]")], [None, None, None]);
    }

    #[test]
    fn a_nodes_switches_come_nearest_first() {
        let text = "SLURM_TOPOLOGY_ADDR=spine..leaf[1-2].n1.example \
                    SLURM_TOPOLOGY_ADDR_PATTERN=switch.switch.switch.node";
        assert_eq!(topology(&variables(text)), ["switch=leaf[1-2]", "switch=spine"]);
        assert_eq!(topology(&variables("SLURM_TOPOLOGY_ADDR=n1 SLURM_TOPOLOGY_ADDR_PATTERN=node")), [""; 0]);
    }

    #[test]
    fn a_files_name_is_filled_in_as_by_sbatch_and_only_under_slurm() {
        let slurm = variables("SLURM_JOB_ID=42 SLURM_STEP_ID=3 SLURM_JOB_NAME=a%j SLURM_ARRAY_TASK_ID=7");
        for (pattern, name) in [
            ("%x-%j.html", "a%j-42.html"),
            ("%J_%A_%3a_%s", "42.3_42_007_3"),
            ("100%%j%q%", "100%j%q%"),
            ("\\%j", "%j"),
        ] {
            assert_eq!(file_name(pattern.as_ref(), &slurm), Path::new(name));
        }
        assert_eq!(file_name("%j%%".as_ref(), &variables("")), Path::new("%j%%"));
    }
}
