//! Seeded chance.

use crate::{Nanos, scaled};

pub(crate) struct Dice(fastrand::Rng);

impl Dice {
    /// Each `purpose` has its own stream, so that a change to one leaves the others' throws alone.
    pub(crate) fn new(seed: u64, purpose: &str) -> Self {
        let mix = |seed: u64, byte: u8| fastrand::Rng::with_seed(seed ^ u64::from(byte)).u64(..);
        Self(fastrand::Rng::with_seed(purpose.bytes().fold(seed, mix)))
    }

    pub(crate) fn chance(&mut self, probability: f64) -> bool {
        self.0.f64() < probability
    }

    pub(crate) fn below(&mut self, count: usize) -> usize {
        self.0.u64(..count as u64) as usize
    }

    pub(crate) fn between(&mut self, least: f64, most: f64) -> f64 {
        least + (most - least) * self.0.f64()
    }

    pub(crate) fn time(&mut self, least: Nanos, most: Nanos) -> Nanos {
        self.0.i64(least..=most)
    }

    /// Each doubling is as likely as the next.
    pub(crate) fn time_of_any_order(&mut self, least: Nanos, most: Nanos) -> Nanos {
        scaled(least, (most as f64 / least as f64).powf(self.0.f64()))
    }

    /// The wait for something that comes at random.
    pub(crate) fn wait(&mut self, mean: Nanos) -> Nanos {
        scaled(mean, -(1.0 - self.0.f64()).ln())
    }

    /// Near enough normal, with a deviation of 1.
    pub(crate) fn bell(&mut self) -> f64 {
        (self.0.f64() + self.0.f64() + self.0.f64() - 1.5) * 2.0
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub(crate) fn weighted<T: Copy>(&mut self, choices: &[(usize, T)]) -> T {
        let throw = self.below(choices.iter().map(|(weight, _)| weight).sum());
        let mut sum = 0;
        let chosen = choices.iter().find(|(weight, _)| {
            sum += weight;
            throw < sum
        });
        chosen.expect("the throw is below the sum of the weights").1
    }
}
