//! The NICs of a job that was recorded over InfiniBand: the ports of one card on each node.

use ncclscope_agent::Sysfs;
use ncclscope_replay::Truth;

pub(crate) struct RecordedSysfs<'a>(pub(crate) &'a Truth);

/// A NIC's number, and the rest of the path.
fn under_a_nic<'a>(path: &'a str, prefix: &str) -> Option<(&'a str, &'a str)> {
    path.strip_prefix(prefix)?.split_once('/')
}

const NIC: &str = "class/infiniband/mlx5_";

impl Sysfs for RecordedSysfs<'_> {
    fn read(&self, path: &str) -> Option<String> {
        let gigabits = self.0.mbit / 1e3 / f64::from(self.0.nics_per_node);
        match under_a_nic(path, NIC).or(under_a_nic(path, "class/infiniband_verbs/uverbs"))? {
            (number, "ibdev") => Some(format!("mlx5_{number}")),
            (_, "ports/1/state") => Some("4: ACTIVE".into()),
            (_, "ports/1/rate") => Some(format!("{gigabits} Gb/sec (1X)")),
            (_, "device/vendor") => Some("0x15b3".into()),
            (_, "device/device") => Some("0x1021".into()),
            _ => None,
        }
    }

    fn list(&self, path: &str) -> Vec<String> {
        match under_a_nic(path, NIC) {
            Some((_, "ports")) => vec!["1".into()],
            None if path == "class/infiniband" => {
                (0..self.0.nics_per_node).map(|it| format!("mlx5_{it}")).collect()
            }
            _ => Vec::new(),
        }
    }

    fn resolve(&self, path: &str) -> Option<String> {
        let (number, _) = under_a_nic(path, NIC).filter(|&(_, rest)| rest == "device")?;
        Some(format!("/sys/devices/pci00fe:00/00fe:00:01.0/00fe:01:00.{number}"))
    }
}
