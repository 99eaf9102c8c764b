//! The host's RDMA devices, from sysfs. It takes no privilege, and what cannot be read is left out.

use std::fs;
use std::path::{Path, PathBuf};

use ncclscope_protocol::observation::Nic;

const MAX_DEVICES: usize = 32;

pub(crate) struct Devices {
    sysfs: PathBuf,
    /// Each with its path in the tree of PCI bridges.
    all: Vec<(Nic, PathBuf)>,
}

impl Devices {
    pub(crate) fn read(sysfs: &Path) -> Self {
        let entries = fs::read_dir(sysfs.join("class/infiniband")).into_iter().flatten().flatten();
        let mut all: Vec<_> = entries.filter_map(|entry| device(&entry.path())).collect();
        all.sort_by(|a, b| a.0.name.cmp(&b.0.name));
        all.truncate(MAX_DEVICES);
        Self { sysfs: sysfs.to_owned(), all }
    }

    /// Those behind the most PCI bridges in common with a GPU, which is how NCCL chooses.
    /// None where that does not single any out, as in a virtual machine with a flat bus.
    pub(crate) fn nearest(&self, gpu_bus_id: &str) -> Vec<Nic> {
        let is_bus_id = gpu_bus_id.chars().all(|c| c.is_ascii_hexdigit() || c == ':' || c == '.');
        let gpu = fs::canonicalize(self.sysfs.join("bus/pci/devices").join(gpu_bus_id.to_ascii_lowercase()));
        let Some(gpu) = gpu.ok().filter(|_| is_bus_id) else { return Vec::new() };
        let closeness =
            |path: &Path| path.components().zip(gpu.components()).take_while(|(a, b)| a == b).count();
        let closest = self.all.iter().map(|(_, path)| closeness(path)).max();
        let nearest = self.all.iter().filter(|(_, path)| Some(closeness(path)) == closest);
        let nearest: Vec<_> = nearest.map(|(nic, _)| nic.clone()).collect();
        if nearest.len() == self.all.len() && nearest.len() > 1 { Vec::new() } else { nearest }
    }

    pub(crate) fn that_are_up(&self) -> Vec<Nic> {
        self.all.iter().map(|(nic, _)| nic).filter(|nic| nic.is_up == Some(true)).cloned().collect()
    }
}

fn device(folder: &Path) -> Option<(Nic, PathBuf)> {
    let text = |file: &str| fs::read_to_string(folder.join(file)).ok().map(|text| text.trim().to_owned());
    let counter = |name: &str| text(&format!("ports/1/counters/{name}"))?.parse::<u64>().ok();
    let nic = Nic {
        name: folder.file_name()?.to_str()?.to_owned(),
        model: text("device/vendor")
            .zip(text("device/device"))
            .map(|(vendor, device)| format!("{vendor}:{device}")),
        // As in "4: ACTIVE".
        is_up: text("ports/1/state").map(|state| state.ends_with("ACTIVE")),
        // As in "400 Gb/sec (4X NDR)".
        negotiated_gigabits: text("ports/1/rate")
            .and_then(|rate| Some(rate.split(' ').next()?.parse::<f32>().ok()? as u32)),
        times_down: counter("link_downed"),
        errors: ["symbol_error", "port_rcv_errors"]
            .into_iter()
            .filter_map(counter)
            .reduce(u64::saturating_add),
    };
    Some((nic, fs::canonicalize(folder.join("device")).ok()?))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn add_pci(sysfs: &Path, bridges: &str, bus_id: &str) -> PathBuf {
        let path = sysfs.join("devices").join(bridges).join(bus_id);
        fs::create_dir_all(&path).unwrap();
        fs::create_dir_all(sysfs.join("bus/pci/devices")).unwrap();
        symlink(&path, sysfs.join("bus/pci/devices").join(bus_id)).unwrap();
        path
    }

    fn add_nic(sysfs: &Path, name: &str, pci: &Path, port: &[(&str, &str)]) {
        let folder = sysfs.join("class/infiniband").join(name);
        fs::create_dir_all(folder.join("ports/1/counters")).unwrap();
        symlink(pci, folder.join("device")).unwrap();
        for (file, text) in port {
            fs::write(folder.join("ports/1").join(file), text).unwrap();
        }
    }

    #[test]
    fn a_gpu_gets_the_nic_behind_its_own_switch_with_what_the_port_says() {
        let sysfs = tempfile::tempdir().unwrap();
        let sysfs = sysfs.path();
        add_pci(sysfs, "pci0000:97/0000:97:01.0", "0000:9d:00.0");
        add_nic(sysfs, "mlx5_0", &add_pci(sysfs, "pci0000:15/0000:15:01.0", "0000:18:00.0"), &[]);
        let port = [
            ("state", "4: ACTIVE\n"),
            ("rate", "200 Gb/sec (2X NDR)\n"),
            ("counters/link_downed", "3\n"),
            ("counters/symbol_error", "40\n"),
            ("counters/port_rcv_errors", "2\n"),
        ];
        add_nic(sysfs, "mlx5_4", &add_pci(sysfs, "pci0000:97/0000:97:01.0", "0000:9a:00.0"), &port);

        let expected = Nic {
            name: "mlx5_4".into(),
            model: None,
            is_up: Some(true),
            negotiated_gigabits: Some(200),
            times_down: Some(3),
            errors: Some(42),
        };
        assert_eq!(Devices::read(sysfs).nearest("0000:9D:00.0"), std::slice::from_ref(&expected));
        assert_eq!(Devices::read(sysfs).that_are_up(), [expected]);
    }

    #[test]
    fn a_flat_bus_names_no_nic() {
        let sysfs = tempfile::tempdir().unwrap();
        let sysfs = sysfs.path();
        add_pci(sysfs, "pci0000:00", "0000:00:05.0");
        add_nic(sysfs, "mlx5_0", &add_pci(sysfs, "pci0000:00", "0000:00:06.0"), &[]);
        add_nic(sysfs, "mlx5_1", &add_pci(sysfs, "pci0000:00", "0000:00:07.0"), &[]);
        assert_eq!(Devices::read(sysfs).nearest("0000:00:05.0"), []);
    }
}
