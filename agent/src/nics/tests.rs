//! Machines as trees of real files and links.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use ncclscope_journal::{Communicator, Connection, ConnectionState, Gpu, Member, Process, Record, Route};
use ncclscope_protocol::Request;
use ncclscope_protocol::observation::{Hardware, NicCounters, NicStatus};

use crate::{Agent, ProcessId, SECOND};

const GIB: u64 = 1 << 30;
const FLAT: &str = "pci0000:00";
const SWITCHES: [&str; 3] = [
    "pci0000:10/0000:10:01.0/0000:11:00.0",
    "pci0000:40/0000:40:01.0/0000:41:00.0",
    "pci0000:70/0000:70:01.0/0000:71:00.0",
];

struct Pod {
    sysfs: tempfile::TempDir,
    gpus: Vec<String>,
    devices: u32,
    agent: Agent,
    processes: Vec<ProcessId>,
    seconds: i64,
}

impl Pod {
    fn new() -> Self {
        let (sysfs, agent) = (tempfile::tempdir().unwrap(), Agent::new(1));
        Self { sysfs, gpus: Vec::new(), devices: 0, agent, processes: Vec::new(), seconds: 0 }
    }

    fn path(&self, path: &str) -> PathBuf {
        let path = self.sysfs.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn write(&self, path: &str, text: impl ToString) {
        fs::write(self.path(path), text.to_string() + "\n").unwrap();
    }

    fn port(&self, nic: &str, file: &str, text: impl ToString) {
        self.write(&format!("class/infiniband/{nic}/ports/1/{file}"), text);
    }

    /// `address` is as in `12:00.0`.
    fn pci(&self, bridges: &str, address: &str, files: &[(&str, &str)]) -> PathBuf {
        let device = format!("devices/{bridges}/0000:{address}");
        files.iter().for_each(|(file, text)| self.write(&format!("{device}/{file}"), text));
        symlink(self.path(&device), self.path(&format!("bus/pci/devices/0000:{address}"))).unwrap();
        self.path(&device)
    }

    fn gpu(&mut self, bridges: &str, address: &str) {
        self.pci(bridges, address, &[("class", "0x030200")]);
        self.gpus.push(format!("0000:{}", address.to_uppercase()));
    }

    /// Its verbs device has the number of NICs before it.
    fn nic(&mut self, name: &str, bridges: &str, address: &str) -> PathBuf {
        let device = self.pci(bridges, address, &[("vendor", "0x15b3"), ("device", "0x1021")]);
        symlink(&device, self.path(&format!("class/infiniband/{name}/device"))).unwrap();
        self.write(&format!("class/infiniband_verbs/uverbs{}/ibdev", self.devices), name);
        self.port(name, "state", "4: ACTIVE");
        self.port(name, "rate", "400 Gb/sec (4X NDR)");
        self.port(name, "counters/port_xmit_data", 0);
        self.devices += 1;
        device
    }

    /// So many of each on one switch.
    fn with(bridges: &str, gpus: usize, nics: usize) -> Self {
        let mut pod = Self::new();
        (0..gpus).for_each(|gpu| pod.gpu(bridges, &format!("2{gpu}:00.0")));
        (0..nics).for_each(|nic| _ = pod.nic(&format!("nic{nic}"), bridges, &format!("1{nic}:00.0")));
        pod
    }

    /// A GPU and a NIC on each switch.
    fn with_switches() -> Self {
        let mut pod = Self::new();
        for (index, switch) in SWITCHES.into_iter().enumerate() {
            pod.gpu(switch, &format!("a{index}:00.0"));
            pod.nic(&format!("nic{index}"), switch, &format!("b{index}:00.0"));
        }
        pod
    }

    /// Writes a section of the files that a real kernel showed.
    fn shows(&self, section: &str) {
        let (_, rest) = include_str!("soft-roce.txt").split_once(&format!("# {section}\n")).unwrap();
        for line in rest.lines().take_while(|line| !line.is_empty()) {
            if let Some((path, text)) = line.split_once(" = ") {
                self.write(path, text);
            } else {
                let (link, target) = line.split_once(" -> ").unwrap();
                fs::create_dir_all(self.path(link).with_file_name(target)).unwrap();
                symlink(target, self.path(link)).unwrap();
            }
        }
    }

    /// One GPU, which uses the one of the two devices that is up.
    fn on_soft_roce(section: &str) -> Self {
        let mut pod = Self::new();
        pod.gpu(FLAT, "20:00.0");
        pod.shows(section);
        assert_eq!(pod.starts(Process { verbs_devices: vec![0, 1], ..Process::default() }), ["rxe0"]);
        pod
    }

    fn joins(&mut self, gpu: usize, id: u64, ranks_a_node: usize) {
        let (member, ranks) = (Member { communicator: id, rank: gpu as u32 }, 2 * ranks_a_node as u32);
        let its = Some(Gpu { bus_id: self.gpus[gpu].clone(), uuid: gpu.to_string() });
        let joined = Communicator { member, id, name: String::new(), ranks, nodes: 2, gpu: its };
        self.agent.record(self.processes[gpu % self.processes.len()], Record::Joined(joined));
    }

    /// A process for each GPU, in one communicator with another node's.
    fn starts(&mut self, process: Process) -> Vec<String> {
        let process = Process { uses_rdma: true, ..process };
        self.processes = self.gpus.iter().map(|_| self.agent.started(process.clone())).collect();
        (0..self.gpus.len()).for_each(|gpu| self.joins(gpu, 1, self.gpus.len()));
        self.names()
    }

    fn scans(&mut self) -> (Vec<Hardware>, Vec<NicStatus>) {
        self.seconds += 2;
        self.agent.advance(self.seconds * SECOND);
        if let Some(mut scan) = self.agent.begin_scan() {
            scan.read(&self.sysfs.path().to_owned());
            self.agent.finish_scan(scan);
        }
        let reply = self.agent.answer(&Request::default());
        (reply.roster.unwrap().into_iter().map(|rank| rank.hardware).collect(), reply.nics)
    }

    /// Such as `nic0+nic1 at 400`, with `?` for a guess and `/` for a share of its own.
    fn names(&mut self) -> Vec<String> {
        let name = |it: Hardware| {
            let names = Vec::from_iter(it.nics.into_iter().map(|nic| nic.name)).join("+");
            let marks = [(it.are_nics_guessed, "?"), (it.has_own_share, "/"), (!it.uses_rdma, " idle")];
            let marks = String::from_iter(marks.into_iter().filter(|it| it.0).map(|it| it.1));
            names + &marks + &it.assured_gigabits.map(|it| format!(" at {it}")).unwrap_or_default()
        };
        self.scans().0.into_iter().map(name).collect()
    }

    /// Each rank's total, and each NIC's.
    fn has_sent(&mut self, by_rank: &[u64], by_nic: &[u64]) -> Vec<String> {
        for share in [0, 1] {
            for (rank, bytes) in by_rank.iter().enumerate() {
                self.agent.connections(self.processes[rank], vec![send(rank as u32, share * bytes)]);
            }
        }
        for (nic, bytes) in by_nic.iter().enumerate() {
            self.port(&format!("nic{nic}"), "counters/port_xmit_data", bytes / 4);
        }
        self.names()
    }
}

fn send(rank: u32, bytes: u64) -> ConnectionState {
    let route = Route { peer: 9, channel: 0, sends: true, point_to_point: true };
    let connection = Connection { origin: Member { communicator: 1, rank }, route };
    ConnectionState { connection, begun: 1, finished: 1, bytes, is_held: false, quiet_since: 0 }
}

fn chosen(mut pod: Pod) -> Vec<String> {
    pod.starts(Process::default())
}

#[test]
fn the_nics_of_a_switch_are_divided_among_its_gpus() {
    assert_eq!(chosen(Pod::with_switches()), ["nic0", "nic1", "nic2"]);
    assert_eq!(chosen(Pod::with(SWITCHES[0], 2, 2)), ["nic0", "nic1"]);
    assert_eq!(chosen(Pod::with(SWITCHES[0], 2, 4)), ["nic0+nic1", "nic2+nic3"]);
    assert_eq!(chosen(Pod::with(SWITCHES[0], 4, 2)), ["nic0", "nic1", "nic0", "nic1"]);
    assert_eq!(chosen(Pod::with(SWITCHES[0], 4, 4)), ["nic0", "nic2", "nic1", "nic3"]);
    assert_eq!(chosen(Pod::with(SWITCHES[0], 1, 2)), ["nic0+nic1"]);
}

#[test]
fn a_gpu_in_a_communicator_without_its_neighbour_has_both_nics_and_is_assured_of_one() {
    let mut pod = Pod::with(SWITCHES[0], 2, 2);
    pod.starts(Process::default());
    pod.joins(0, 2, 1);
    pod.joins(1, 3, 1);
    assert_eq!(pod.names(), ["nic0+nic1/ at 400"; 2]);
}

#[test]
fn two_levels_of_a_broadcom_switch_are_one_and_the_ports_of_a_card_go_together() {
    let mut pod = Pod::new();
    let broadcom = [("vendor", "0x1000"), ("device", "0xc010"), ("subsystem_vendor", "0x1000")];
    pod.pci("pci0000:10/0000:10:01.0", "11:00.0", &broadcom);
    let [left, right] = ["0000:12:00.0", "0000:12:04.0"].map(|port| format!("{}/{port}", SWITCHES[0]));
    pod.gpu(&left, "20:00.0");
    pod.gpu(&left, "21:00.0");
    for (name, bridges, address) in
        [("a", &left, "30:00.0"), ("b", &left, "30:00.1"), ("c", &right, "31:00.0"), ("d", &right, "31:00.1")]
    {
        pod.nic(name, bridges, address);
    }
    assert_eq!(chosen(pod), ["a+b", "c+d"]);
}

#[test]
fn a_port_that_is_dead_slower_excluded_or_not_open_is_passed_over() {
    let mut pod = Pod::with(SWITCHES[0], 1, 5);
    pod.port("nic0", "state", "1: DOWN");
    pod.port("nic1", "rate", "100 Gb/sec (4X EDR)");
    let process = Process { hca_list: "^nic2".into(), verbs_devices: vec![0, 1, 2, 4], ..Process::default() };
    assert_eq!(pod.starts(process), ["nic4"]);
    let reported = Vec::from_iter(pod.scans().1.into_iter().map(|it| (it.name, it.is_used)));
    assert_eq!(
        reported,
        [("nic0", false), ("nic1", false), ("nic3", false), ("nic4", true)].map(|it| (it.0.into(), it.1))
    );
}

#[test]
fn a_gpu_whose_nic_was_dead_at_the_start_shares_its_neighbours_and_one_that_dies_later_keeps_it() {
    let pod = Pod::with_switches();
    pod.port("nic0", "state", "1: DOWN");
    assert_eq!(chosen(pod), ["nic1+nic2 at 400"; 3]);

    let mut pod = Pod::with_switches();
    pod.starts(Process::default());
    pod.port("nic0", "state", "1: DOWN");
    pod.port("nic0", "rate", "10 Gb/sec (4X SDR)");
    assert_eq!(pod.names(), ["nic0", "nic1", "nic2"]);
    let status = pod.scans().1.remove(0);
    assert_eq!((status.is_up, status.gigabits, status.counters.times_down), (false, Some(400), Some(1)));
}

#[test]
fn virtual_functions_are_folded_into_their_port_however_many_there_are() {
    let mut pod = Pod::with_switches();
    for function in 0..69 {
        let (port, name) = (function % 3, format!("a_vf{function}"));
        let device = pod.nic(&name, SWITCHES[port], &format!("b{port}:{:02x}.1", function / 3 + 1));
        symlink(pod.path(&format!("bus/pci/devices/0000:b{port}:00.0")), device.join("physfn")).unwrap();
    }
    let process = Process { verbs_devices: vec![69, 70, 71], hca_list: "a_vf".into(), ..Process::default() };
    assert_eq!(pod.starts(process), ["nic0", "nic1", "nic2"]);
    pod.port("a_vf66", "counters/port_xmit_data", 5);
    pod.port("a_vf0", "counters/port_xmit_data", 1000);
    assert_eq!(pod.scans().1[0].counters.sent_bytes, Some(20));
}

#[test]
fn on_a_flat_bus_nics_are_a_guess_if_each_gpu_has_one_and_else_a_pool() {
    assert_eq!(chosen(Pod::with(FLAT, 2, 2)), ["nic0? at 400", "nic1? at 400"]);
    assert_eq!(chosen(Pod::with(FLAT, 4, 2)), ["nic0+nic1 at 400"; 4]);
    assert_eq!(chosen(Pod::with(FLAT, 2, 1)), ["nic0"; 2]);
}

#[test]
fn byte_counters_overrule_the_choice_unless_they_count_nothing() {
    let after = |mut pod: Pod, by_rank: &[u64], by_nic: &[u64]| {
        pod.starts(Process::default());
        pod.has_sent(by_rank, by_nic)
    };
    let paired = || Pod::with(SWITCHES[0], 2, 2);
    assert_eq!(after(paired(), &[GIB, GIB], &[GIB, GIB]), ["nic0", "nic1"]);
    assert_eq!(after(paired(), &[GIB, GIB], &[0, 2 * GIB]), ["nic1", "nic1"]);
    assert_eq!(after(paired(), &[GIB, GIB], &[0, 0]), ["nic0", "nic1"]);
    assert_eq!(after(Pod::with(SWITCHES[0], 1, 2), &[GIB], &[GIB, 4096]), ["nic0"]);
    assert_eq!(after(Pod::with(FLAT, 2, 2), &[GIB, 0], &[0, GIB]), ["nic1", "nic1? at 400"]);
}

#[test]
fn open_devices_are_idle_if_the_bytes_leave_through_an_interface() {
    for (through_nic, expected) in [(0, "nic0 idle"), (GIB, "nic0")] {
        let mut pod = Pod::with(SWITCHES[0], 1, 1);
        pod.write("class/net/eth0/statistics/tx_bytes", 7 * GIB);
        pod.starts(Process::default());
        pod.write("class/net/eth0/statistics/tx_bytes", 8 * GIB + GIB / 20);
        assert_eq!(pod.has_sent(&[GIB], &[through_nic]), [expected]);
    }
}

#[test]
fn only_the_growth_of_counters_is_told_through_resets_and_failed_reads() {
    let mut pod = Pod::with(SWITCHES[0], 1, 1);
    pod.port("nic0", "counters/symbol_error", 5000);
    pod.port("nic0", "counters/port_rcv_errors", 70);
    pod.port("nic0", "counters/link_downed", "N/A (no PMA)");
    pod.starts(Process::default());
    for total in ["5003", "", "5004", "0", "2"] {
        pod.port("nic0", "counters/symbol_error", total);
        pod.scans();
    }
    let expected = NicCounters { errors: Some(6), sent_bytes: Some(0), ..NicCounters::default() };
    assert_eq!(pod.scans().1[0].counters, expected);
    let page = pod.agent.metrics();
    for line in [r#"ncclscope_nic_errors_total{nic="nic0"} 6"#, r#"ncclscope_nic_up{nic="nic0"} 1"#] {
        assert!(page.contains(line) && !page.contains("ncclscope_nic_downs_total"), "{page}");
    }
}

#[test]
fn in_one_process_a_send_counts_for_the_gpu_whose_thread_carries_it() {
    let mut pod = Pod::with(SWITCHES[0], 2, 2);
    let process = pod.agent.started(Process::default());
    pod.processes = vec![process];
    (0..2).for_each(|gpu| pod.joins(gpu, 1, 2));
    pod.agent.carriers(process, vec![(send(0, 0).connection, Member { communicator: 1, rank: 1 })]);
    pod.agent.connections(process, vec![send(0, 7)]);
    let page = pod.agent.metrics();
    assert!(page.contains(r#"ncclscope_network_sent_bytes_total{rank="1"} 7"#), "{page}");
}

#[test]
fn soft_roce_stays_rdma_although_its_interface_counts_the_bytes_and_a_brief_cut_is_seen() {
    let mut pod = Pod::on_soft_roce("host");
    pod.shows("80 MiB sent");
    assert_eq!(pod.has_sent(&[80 << 20], &[]), ["rxe0"]);
    pod.shows("cut");
    pod.shows("back");
    let ports = pod.scans().1.into_iter();
    let ports = Vec::from_iter(ports.map(|it| (it.slot, it.is_up, it.gigabits, it.counters.times_down)));
    assert_eq!(ports, [("rxe0".into(), true, Some(10), Some(1)), ("rxe1".into(), false, None, Some(0))]);
}

#[test]
fn a_pod_with_its_own_network_has_no_counters_and_still_sees_a_port_go_down() {
    let mut pod = Pod::on_soft_roce("pod");
    assert_eq!(pod.has_sent(&[GIB], &[]), ["rxe0"]);
    assert_eq!(pod.scans().1[0].counters, NicCounters::default());
    pod.shows("cut");
    assert_eq!(pod.scans().1[0].counters, NicCounters { times_down: Some(1), ..NicCounters::default() });
}
