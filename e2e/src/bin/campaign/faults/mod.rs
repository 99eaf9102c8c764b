//! The faults. Each is inflicted, looked at and lifted again, and returns what was seen meanwhile.

mod agent;
mod alert;
pub(crate) mod churn;
mod evidence;
mod outage;
mod restart;
mod upkeep;

use anyhow::Result;

pub(crate) use self::upkeep::remove_everything;
use crate::rig::Rig;

pub(crate) struct Fault {
    pub name: &'static str,
    pub what: &'static str,
    pub inflict: fn(&Rig) -> Result<String>,
}

const fn fault(name: &'static str, what: &'static str, inflict: fn(&Rig) -> Result<String>) -> Fault {
    Fault { name, what, inflict }
}

/// Those that leave the leader's process alone come first, so that a leak would add up.
pub(crate) const FAULTS: &[Fault] = &[
    fault("agent", "An agent is killed three times", agent::kill),
    fault("sidecar", "An agent's whole container is killed", agent::kill_container),
    fault("garbage", "An agent answers with garbage", agent::garbage),
    fault("endless", "An agent answers without end", agent::endless),
    fault("silence", "An agent is frozen", agent::freeze),
    fault("objects", "The dashboard, the record and the Lease are deleted", upkeep::delete_objects),
    fault("profile", "The profile is deleted, and made again", upkeep::delete_profile),
    fault("churn", "1,000 short jobs come and go", churn::churn),
    fault("evidence", "Another Job hangs, and its pod is deleted", evidence::delete_hung_pod),
    fault("api-server", "The API server is killed, for 20 s", outage::api_server),
    fault("node", "The leader's node, which holds a rank, is cut off", outage::node),
    fault("leader", "The leader is killed for good while a link is slow", outage::leader),
    fault("operator", "Both replicas are killed", outage::operator),
    fault(
        "certificate",
        "The operator starts with a certificate that has expired",
        upkeep::expire_certificate,
    ),
    fault("hang", "A second job hangs, and its profile asks for a restart", restart::hang),
    fault("hang-refused", "It hangs with too few retries, and under a disruption budget", restart::refusal),
    fault("hang-leader", "The leader is killed when it has evicted half of it", restart::leader_midway),
    fault("checkpoint", "It saves for so long that it is called a hang", restart::checkpoint),
    fault("lag-fenced", "One of its ranks lags, and then that rank's node is fenced", restart::fenced_node),
    fault("hang-dry-run", "It hangs in a dry run", restart::dry_run),
    fault("hang-alert", "It hangs while Prometheus has the chart's rules", alert::hang),
    fault("upgrade", "The chart is upgraded, and rolled back", upkeep::upgrade_and_roll_back),
    fault("release", "The release is uninstalled, and installed again with its saved key", upkeep::reinstall),
];
