//! Which task of which job this process is, by its flags or its launcher's variables.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use ncclscope_model::words::ranks;
use serde::{Deserialize, Serialize};

use crate::messages::Member;
use crate::{Address, Meeting, Secret, Variables, host_name, slurm};

/// Far more than any job has.
pub(crate) const MAX_TASKS: u32 = 1 << 20;
const MAX_NAMED: usize = 16;

/// What the user may say in place of a launcher.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs)]
pub struct Flags {
    pub nodes: Option<u32>,
    pub node_rank: Option<u32>,
    pub rendezvous: Option<Address>,
}

/// This process's place in its job.
#[derive(Clone, Debug)]
pub struct Launch {
    /// This one.
    pub member: Member,
    /// All of them.
    pub tasks: Tasks,
    /// `None` if nobody else will call.
    pub meeting: Option<Meeting>,
}

/// The tasks that a job should have, as far as can be told before they call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Tasks {
    /// So many, and what their numbers are called.
    Numbered(u32, String),
    /// So many on each of these nodes.
    OnNodes(Vec<(String, u32)>),
}

/// This task's number, all the tasks, and their meeting.
pub(crate) type Launched = (u32, Tasks, Option<Meeting>);

impl Launch {
    /// It fails only for flags that cannot be right.
    pub fn find(flags: &Flags, variables: Variables<'_>) -> Result<Self> {
        let launched = launched(variables);
        let (number, tasks, meeting) = match (flags.nodes, flags.node_rank) {
            (Some(nodes), Some(number)) => {
                ensure!((1..=MAX_TASKS).contains(&nodes), "--nodes must be from 1 to {MAX_TASKS}");
                ensure!(number < nodes, "--node-rank counts from 0, so it must be below --nodes {nodes}");
                ensure!(
                    nodes == 1 || flags.rendezvous.is_some(),
                    "--nodes {nodes} needs --rendezvous HOST:PORT"
                );
                (number, Tasks::Numbered(nodes, "node".into()), None)
            }
            (Some(1), None) => (0, Tasks::one(), None),
            (None, None) if flags.rendezvous.is_none() => launched.unwrap_or((0, Tasks::one(), None)),
            (None, None) => {
                launched.context("outside srun and mpirun, --rendezvous needs --nodes and --node-rank")?
            }
            _ => bail!("give --nodes and --node-rank together, or under srun and mpirun neither"),
        };
        let meeting = match &flags.rendezvous {
            Some(address) => Some(Meeting::At(address.clone(), Secret::given(variables)?)),
            None => meeting,
        };
        let member = Member {
            number,
            of: tasks.count(),
            instance: Secret::generate().derive("instance"),
            // mpirun hands its own node's variables on to the others.
            node: variables("SLURMD_NODENAME")
                .filter(|_| slurm::is_of_this_node(variables))
                .or(variables("NCCL_HOSTID"))
                .unwrap_or_else(host_name),
            topology: if slurm::is_of_this_node(variables) { slurm::topology(variables) } else { Vec::new() },
            ..Member::default()
        };
        Ok(Self { member, tasks, meeting })
    }
}

/// The innermost launcher counts: mpirun may have used srun to start a daemon on each node.
fn launched(variables: Variables<'_>) -> Option<Launched> {
    // torchrun's workers all have the variables of the one task that started it.
    if variables("TORCHELASTIC_RUN_ID").is_some() {
        return None;
    }
    let launched = if slurm::is_of_this_node(variables) { slurm::step(variables) } else { mpi(variables) };
    launched.filter(|(number, tasks, _)| *number < tasks.count())
}

fn mpi(variables: Variables<'_>) -> Option<Launched> {
    let (number, count, job) = match variables("OMPI_COMM_WORLD_RANK") {
        // Before Open MPI 5 a namespace is a hash of 16 bits, and mpirun's address tells the rest.
        Some(number) => {
            let job =
                ["PMIX_NAMESPACE", "OMPI_MCA_orte_hnp_uri"].map(|name| variables(name).unwrap_or_default());
            (number, variables("OMPI_COMM_WORLD_SIZE")?, Some(job.concat()).filter(|it| !it.is_empty())?)
        }
        None => (variables("PMI_RANK")?, variables("PMI_SIZE")?, hydra()?),
    };
    let job = format!("mpi-{}", ncclscope_server::token::derive(b"", &[&job]));
    let tasks = Tasks::Numbered(count.parse().ok().filter(|&count| count <= MAX_TASKS)?, "MPI".into());
    Some((number.parse().ok()?, tasks, Some(Meeting::published(job, None, variables))))
}

/// MPICH's launcher gives a job no name, but each node's proxy is told the one port that it listens on.
fn hydra() -> Option<String> {
    let read = |pid: &str, file| std::fs::read_to_string(format!("/proc/{pid}/{file}")).ok();
    let parent =
        |pid: &String| Some(read(pid, "stat")?.rsplit_once(')')?.1.split_whitespace().nth(1)?.into());
    std::iter::successors(Some("self".to_owned()), parent).take(16).find_map(|pid| {
        let words = read(&pid, "cmdline")?;
        words.split('\0').skip_while(|word| *word != "--control-port").nth(1).map(String::from)
    })
}

impl Tasks {
    /// A command on its own.
    pub fn one() -> Self {
        Self::Numbered(1, "node".into())
    }

    /// How many they are.
    pub fn count(&self) -> u32 {
        match self {
            Self::Numbered(count, _) => *count,
            Self::OnNodes(nodes) => nodes.iter().map(|(_, count)| count).sum(),
        }
    }

    /// Names those that are not among the members, such as `node2, node3` or `node ranks 2-3`.
    pub fn absent<'a>(&self, members: impl Iterator<Item = &'a Member>) -> Option<String> {
        match self {
            Self::Numbered(count, called) => {
                let present = BTreeSet::from_iter(members.map(|member| member.number));
                let absent = Vec::from_iter((0..*count).filter(|number| !present.contains(number)));
                (!absent.is_empty()).then(|| format!("{called} {}", ranks(absent)))
            }
            Self::OnNodes(nodes) => {
                let mut present = BTreeMap::<&str, u32>::new();
                members.for_each(|member| *present.entry(&member.node).or_default() += 1);
                let short = nodes.iter().filter(|(node, count)| present.get(&**node).unwrap_or(&0) < count);
                Self::list(short.map(|(node, _)| &**node))
            }
        }
    }

    /// Each name once, and no more than can be read.
    pub fn list<'a>(nodes: impl Iterator<Item = &'a str>) -> Option<String> {
        let mut seen = BTreeSet::new();
        let nodes = Vec::from_iter(nodes.filter(|node| seen.insert(*node)));
        match nodes.split_at_checked(MAX_NAMED) {
            Some((named, rest)) if !rest.is_empty() => {
                Some(format!("{} and {} more", named.join(", "), rest.len()))
            }
            _ => (!nodes.is_empty()).then(|| nodes.join(", ")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::variables;

    const STEP: &str = "SLURM_JOB_ID=7 SLURM_STEP_ID=2 SLURM_PROCID=3 SLURM_STEP_NUM_TASKS=5 SLURMD_NODENAME=b \
                        SLURM_STEP_NODELIST=a,b,c SLURM_STEP_TASKS_PER_NODE=2(x2),1 SLURM_SUBMIT_DIR=/work";

    fn find(flags: Flags, more: &str) -> Result<Launch, String> {
        Launch::find(&flags, &variables(more)).map_err(|error| error.to_string())
    }

    fn gist(text: &str) -> (u32, u32, Option<String>) {
        let Launch { member, meeting, .. } = find(Flags::default(), text).unwrap();
        let job = meeting.map(|it| if let Meeting::Published { job, .. } = it { job } else { panic!() });
        (member.number, member.of, job)
    }

    #[test]
    fn each_step_attempt_and_cluster_is_a_job_of_its_own() {
        assert_eq!(gist(STEP), (3, 5, Some("7.2.0.".into())));
        let again = format!("{STEP} SLURM_RESTART_COUNT=1 SLURM_CLUSTER_NAME=a/b");
        assert_eq!(gist(&again), (3, 5, Some("7.2.1.ab".into())));
    }

    #[test]
    fn a_batch_script_a_shell_and_a_worker_of_torchrun_are_on_their_own() {
        let batch = "SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NTASKS=4";
        for text in ["", batch, &format!("{STEP} SLURM_PTY_PORT=1"), &format!("{STEP} TORCHELASTIC_RUN_ID=a")]
        {
            assert_eq!(gist(text), (0, 1, None), "{text}");
        }
        assert_eq!(find(Flags { nodes: Some(1), ..Flags::default() }, STEP).unwrap().meeting, None);
    }

    #[test]
    fn mpirun_counts_before_the_srun_that_started_its_daemons() {
        let under =
            |job| format!("{STEP} OMPI_COMM_WORLD_RANK=9 OMPI_COMM_WORLD_SIZE=16 PMIX_NAMESPACE={job}");
        let (one, other) = (gist(&under(1)), gist(&under(2)));
        assert_eq!((one.0, one.1), (9, 16));
        assert_ne!(one.2, other.2);
    }

    #[test]
    fn flags_that_cannot_be_right_say_what_is_missing() {
        let flags = |nodes, node_rank, has_address: bool| Flags {
            nodes,
            node_rank,
            rendezvous: has_address.then(|| "a:1".parse().unwrap()),
        };
        for (flags, secret, words) in [
            (flags(Some(2), Some(2), true), "", "counts from 0"),
            (flags(Some(0), Some(0), true), "", "from 1"),
            (flags(Some(2), Some(0), false), "", "needs --rendezvous"),
            (flags(Some(2), None, true), "", "together"),
            (flags(None, None, true), "", "needs --nodes"),
            (flags(Some(2), Some(1), true), "", "needs a secret"),
            (flags(Some(2), Some(1), true), "NCCLSCOPE_SECRET=short", "under 16"),
        ] {
            assert!(find(flags, secret).unwrap_err().contains(words), "{words}");
        }
        let under_slurm = find(flags(None, None, true), &format!("{STEP} NCCLSCOPE_SECRET=0123456789abcdef"));
        assert!(
            matches!(under_slurm.unwrap(), Launch { meeting: Some(Meeting::At(..)), member, .. } if member.of == 5)
        );
    }

    #[test]
    fn a_node_is_absent_until_all_its_tasks_are_there() {
        let members = [(0, "a"), (1, "a"), (2, "b")].map(|(number, node)| Member {
            number,
            node: node.into(),
            ..Member::default()
        });
        assert_eq!(find(Flags::default(), STEP).unwrap().tasks.absent(members.iter()).unwrap(), "b, c");
        assert_eq!(Tasks::Numbered(5, "node".into()).absent(members.iter()).unwrap(), "node ranks 3-4");
        assert_eq!(Tasks::Numbered(3, "node".into()).absent(members.iter()), None);
    }
}
