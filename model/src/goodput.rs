//! What a job's GPU time went to. It is stored, so a field can be added but never renamed or removed.

use serde::{Deserialize, Serialize};

/// GPU-hours, which sum to all that the job was followed for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Goodput {
    /// All that is not among the others.
    pub training: f64,
    /// Before operations came at their usual pace.
    pub starting: f64,
    /// In later gaps with no finding, such as for checkpoints, or for a server's next request.
    pub paused: f64,
    /// Lost to a Hang, a StalledLink or a Crash.
    pub hung: f64,
    /// Lost to the other findings.
    pub slowed: f64,
}

impl Goodput {
    /// Their names, in the order of [`Self::hours`].
    pub const STATES: [&str; 5] = ["training", "starting", "paused", "hung", "slowed"];

    /// In the order of [`Self::STATES`].
    pub fn hours(self) -> [f64; 5] {
        [self.training, self.starting, self.paused, self.hung, self.slowed]
    }

    /// The reverse of [`Self::hours`], to a millionth of an hour.
    pub fn of_hours(hours: [f64; 5]) -> Self {
        let [training, starting, paused, hung, slowed] = hours.map(|it| (it * 1e6).round() / 1e6);
        Self { training, starting, paused, hung, slowed }
    }

    /// The whole.
    pub fn total(self) -> f64 {
        self.hours().into_iter().sum()
    }
}

impl std::ops::Add for Goodput {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::of_hours(std::array::from_fn(|index| self.hours()[index] + other.hours()[index]))
    }
}
