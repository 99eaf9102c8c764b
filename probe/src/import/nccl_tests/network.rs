//! Which network NCCL chose, by the messages of `NCCL_DEBUG=INFO`.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::debug_log::writer;
use super::line::{LogLine, RankLine};
use crate::import::Sockets;
use crate::words::printable;

const USES_SOCKETS: [&str; 2] = ["Using network Socket", "via NET/Socket/"];
const CHOICES: [&str; 2] =
    ["NCCL_IB_DISABLE set by environment to 1", "NCCL_NET set by environment to Socket"];
/// The most telling first.
const CAUSES: [&str; 3] = ["Failed to open libibverbs", "NET/IB : Unable to", "NET/IB : No device found"];

#[derive(Default)]
struct Process<'a> {
    uses_sockets: bool,
    is_chosen: bool,
    /// With its place among [`CAUSES`].
    cause: Option<(usize, &'a str)>,
}

/// What the processes in a log said, by their host and id. A log can hold many runs, which the ids tell apart.
pub(super) struct Networks<'a> {
    /// An id that no `Rank` line has is left out, so that it speaks for its whole host.
    of_ranks: HashMap<(&'a str, Option<&'a str>), Process<'a>>,
    /// Hosts that no `Rank` line names, which speak for every run.
    of_others: HashMap<&'a str, Process<'a>>,
}

impl<'a> Networks<'a> {
    pub(super) fn of(lines: &[&'a str]) -> Self {
        let ranks =
            lines.iter().filter(|line| line.contains("Rank")).filter_map(|line| {
                match LogLine::parse(line)? {
                    LogLine::RankLine(rank) => Some([(rank.node, rank.pid), (rank.node, None)]),
                    _ => None,
                }
            });
        let ranks: HashSet<_> = ranks.flatten().collect();
        let mut networks = Self { of_ranks: HashMap::new(), of_others: HashMap::new() };
        for &line in lines.iter().filter(|line| line.contains("NCCL ")) {
            let has = |phrases: [&str; 2]| phrases.iter().any(|phrase| line.contains(phrase));
            let cause =
                CAUSES.iter().zip(0..).find_map(|(cause, order)| Some((order, &line[line.find(cause)?..])));
            let (uses_sockets, is_chosen) = (has(USES_SOCKETS), has(CHOICES));
            if !uses_sockets && !is_chosen && cause.is_none() {
                continue;
            }
            let (host, pid) = writer(line).unwrap_or(("an unnamed host", ""));
            let mut keys =
                (0..host.len()).flat_map(|start| [(&host[start..], Some(pid)), (&host[start..], None)]);
            let process = match keys.find(|key| ranks.contains(key)) {
                Some(key) => networks.of_ranks.entry(key).or_default(),
                None => networks.of_others.entry(host).or_default(),
            };
            process.uses_sockets |= uses_sockets;
            process.is_chosen |= is_chosen;
            process.cause = process.cause.into_iter().chain(cause).min_by_key(|&(order, _)| order);
        }
        networks
    }

    /// Of the run that had these ranks.
    pub(super) fn sockets(&self, ranks: &[&RankLine]) -> Option<Sockets> {
        let keys = ranks.iter().flat_map(|rank| [(rank.node, rank.pid), (rank.node, None)]);
        let own = keys.filter_map(|key| Some((key.0, self.of_ranks.get(&key)?)));
        let own = Vec::from_iter(own.chain(self.of_others.iter().map(|(&host, process)| (host, process))));
        let on_sockets = own.iter().filter(|(_, process)| process.uses_sockets);
        let nodes: BTreeSet<_> = on_sockets.map(|(node, _)| printable(node)).collect();
        let cause = own.iter().filter_map(|(_, process)| process.cause).min();
        (!nodes.is_empty()).then(|| Sockets {
            nodes,
            is_chosen: own.iter().any(|(_, process)| process.is_chosen),
            cause: cause.map(|(_, words)| printable(words.trim_end_matches(['.', ' ']))),
        })
    }
}
