//! A probe's test plan, for nodes that are in no cluster.

use ncclscope_model::Place;
use ncclscope_probe::{Judgement, Trial};

use super::pairing::EndPair;
use super::spec::Spec;
use super::test_plan::TestPlan;

/// Which pairs to measure, until the slow ones are explained.
pub struct NodeTest(TestPlan);

impl NodeTest {
    /// `places` are by node and GPU. `expected` is the rate that each path should be measured at.
    pub fn new(places: Vec<Vec<Place>>, slow_below_percent: u8, expected: Option<u64>) -> Self {
        let (nodes, spec) = (places.len(), Spec { slow_below_percent, ..Spec::default() });
        Self(TestPlan::new(places, nodes, &spec).expecting(expected))
    }

    /// Each round's pairs, with each end as its node and its GPU. None are left once the test is over.
    pub fn next_rounds(&mut self) -> Vec<Vec<[(usize, usize); 2]>> {
        let ends = |EndPair(a, b)| [(a.node, a.gpu), (b.node, b.gpu)];
        self.0.next_rounds().into_iter().map(|round| round.into_iter().map(ends).collect()).collect()
    }

    /// Takes what came of a pair.
    pub fn record(&mut self, trials: Vec<Trial>) {
        self.0.record(trials);
    }

    /// What the trials show.
    pub fn judgement(&self) -> Judgement {
        self.0.judgement()
    }
}
