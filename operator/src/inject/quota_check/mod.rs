//! Whether a namespace has room for our containers. The API server checks its LimitRanges and quotas after
//! we have answered, and whatever the failure policy says, so their arithmetic is done here first.

mod limit_range;
mod quota;
#[cfg(test)]
mod tests;
mod usage;

use std::sync::Arc;

use serde_json::{Value, json};

pub(crate) use self::limit_range::LimitRange;
pub(crate) use self::quota::Quota;
use super::SkipReason;
use crate::pod::Pod;

#[derive(Debug, Default)]
pub(crate) struct QuotaCheck {
    pub limit_ranges: Vec<Arc<LimitRange>>,
    pub quotas: Vec<Arc<Quota>>,
}

impl QuotaCheck {
    /// Asks for none of whatever else a LimitRange would hand a container by default, which can be GPUs.
    pub(super) fn decline_defaults(&self, resources: &mut Value) {
        for (side, name) in self.limit_ranges.iter().flat_map(|range| range.defaults()) {
            if resources[side][name].is_null() {
                resources[side][name] = json!("0");
            }
        }
    }

    /// What stands in the way of `after`, which is `before` with our containers.
    pub(super) fn skip_reason(&self, before: &Pod, after: &Pod) -> Option<SkipReason> {
        if !self.limit_ranges.iter().all(|range| range.admits(after)) {
            Some(SkipReason::LimitRange)
        } else if !quota::can_spare(&self.quotas, before, after) {
            Some(SkipReason::ResourceQuota)
        } else {
            None
        }
    }
}
