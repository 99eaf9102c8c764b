//! In a large job, a pod whose links are known to be well has its flows read only now and then. One sample that could
//! be slow ends that at once, so a fault is found hardly later.

use ncclscope_protocol::observation::Outflow;
use rustc_hash::FxHashMap;

use crate::agents::AgentId;

/// Well within the time for which a link's samples speak for it.
const ROUNDS_TO_A_TURN: u64 = 16;

/// For each agent, the round of its next turn, and the rate in bits a second below which a sample is read before.
#[derive(Default)]
pub(super) struct Skipping(FxHashMap<AgentId, (u64, f64)>);

impl Skipping {
    pub(super) fn may_skip(&self, agent: AgentId, round: u64, outflows: &[Outflow]) -> bool {
        let mut samples = outflows.iter().flat_map(|outflow| &outflow.rate_samples);
        match self.0.get(&agent) {
            Some(&(turn, threshold)) if round < turn => {
                samples.all(|it| f64::from(it.nic_at_most) * 1e6 >= threshold)
            }
            _ => false,
        }
    }

    /// Takes the highest threshold of the agent's links, if they are all well. Agents' turns are spread evenly.
    pub(super) fn plan(&mut self, agent: AgentId, round: u64, threshold: Option<f64>) {
        let turn = round + ROUNDS_TO_A_TURN - (round + u64::from(agent.0)) % ROUNDS_TO_A_TURN;
        match threshold {
            Some(threshold) => self.0.insert(agent, (turn, threshold)),
            None => self.0.remove(&agent),
        };
    }

    pub(super) fn retire(&mut self, agent: AgentId) {
        self.0.remove(&agent);
    }
}
