//! What every output says of a finding of the fabric.

use itertools::Itertools;
use ncclscope_diagnosis::FabricFinding;
use ncclscope_model::Location;

use super::view::JobId;

pub(super) struct Summary<'a> {
    /// `nic`, `link` or `switch`. A rail and the whole fabric count as switches.
    pub component: &'static str,
    /// Such as `node3 (mlx5_2)`, `node3→node0` or `switch=leaf-7`.
    pub place: String,
    /// Each once, however often it was restarted. The one that has lost most is first.
    pub jobs: Vec<&'a JobId>,
    /// Of the jobs that it hits now.
    pub gpus: usize,
    /// `None` if no job's usual speed is known.
    pub lost_gpu_seconds: Option<f64>,
}

impl<'a> Summary<'a> {
    pub(super) fn of(FabricFinding { finding, jobs, .. }: &'a FabricFinding<JobId>) -> Self {
        let (component, place) = match &finding.location {
            Location::At(at) => ("nic", at.port_name()),
            Location::Link { from, to } => ("link", format!("{}→{}", from.port_name(), to.port_name())),
            location => ("switch", location.to_string()),
        };
        let runs = jobs.iter().sorted_by_key(|(_, it)| -(it.lost_gpu_seconds.unwrap_or(0.0) as i64));
        let names = runs.map(|(job, _)| job).unique_by(|it| (&it.namespace, &it.run.kind, &it.run.name));
        Self {
            component,
            place,
            jobs: names.collect(),
            gpus: jobs.values().filter(|it| it.is_current).map(|it| it.gpus).sum(),
            lost_gpu_seconds: jobs.values().filter_map(|it| it.lost_gpu_seconds).reduce(|a, b| a + b),
        }
    }
}
