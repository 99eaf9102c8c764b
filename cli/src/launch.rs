//! The flags by which `run` and `probe` are told of their job's other nodes, where no launcher tells them.

use anyhow::Result;
use ncclscope_rendezvous::{Address, Launch, environment};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

#[derive(clap::Args)]
#[group(id = "launch")]
#[command(next_help_heading = "Several nodes")]
pub(crate) struct Flags {
    /// How many nodes run this command. With 1, it keeps to itself [default: as srun or mpirun says, or 1]
    #[arg(long, value_name = "COUNT")]
    nodes: Option<u32>,
    /// Which of them this is, from 0
    #[arg(long, value_name = "NUMBER")]
    node_rank: Option<u32>,
    /// Where node 0 listens for the others. All need the same NCCLSCOPE_SECRET
    #[arg(long, value_name = "HOST:PORT")]
    rendezvous: Option<Address>,
}

impl Flags {
    pub(crate) fn find(&self) -> Result<Launch> {
        let Self { nodes, node_rank, ref rendezvous } = *self;
        Launch::find(
            &ncclscope_rendezvous::Flags { nodes, node_rank, rendezvous: rendezvous.clone() },
            &environment,
        )
    }
}

/// Task 0 has one to each other task, and the usual limit is 1,024 files.
pub(crate) fn allow_many_connections() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
