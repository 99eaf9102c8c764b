//! The plugin beside the real `ncclscope agent serve`, which is stopped, killed and kept busy. It needs `make debug`.

#[allow(dead_code, reason = "the other tests use the rest")]
#[path = "plugin/job.rs"]
mod job;

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, ChildStderr, Command, Stdio};

use job::{Job, files, folder};

/// What `traffic` sends in an operation: 8 steps of 512 KiB on each of 2 channels.
const BYTES_SENT: u64 = 8 << 20;

struct Sidecar {
    supervisor: Child,
    pid: i32,
    address: String,
    _log: BufReader<ChildStderr>,
}

impl Sidecar {
    fn on(folder: &Path) -> Self {
        let binary = std::env::current_exe().unwrap().parent().unwrap().with_file_name("ncclscope");
        let mut command = Command::new(binary);
        command.args(["agent", "serve", "--listen", "127.0.0.1:0", "--dir"]).arg(folder);
        let mut process = command.stderr(Stdio::piped()).spawn().expect("`make debug` has been run");
        let mut log = BufReader::new(process.stderr.take().unwrap());
        let address = |line: String| Some(line.split_once("listening on ")?.1.to_owned());
        let address = (&mut log).lines().map(Result::unwrap).find_map(address).unwrap();
        let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", process.id())).unwrap();
        Self { supervisor: process, pid: children.trim().parse().unwrap(), address, _log: log }
    }

    /// A scrape also makes it read.
    fn total(&self, metric: &str) -> u64 {
        let (mut stream, mut page) = (TcpStream::connect(&self.address).unwrap(), String::new());
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut page).unwrap();
        let lines = page.lines().filter(|line| line.starts_with(&format!("ncclscope_{metric}")));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    }

    fn freeze(&self) {
        self.signal(libc::SIGSTOP);
        while !fs::read_to_string(format!("/proc/{}/status", self.pid)).unwrap().contains("T (stopped)") {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
    }

    fn thaw(&self) {
        self.signal(libc::SIGCONT);
    }

    fn signal(&self, signal: i32) {
        // SAFETY: it takes no pointer.
        assert_eq!(unsafe { libc::kill(self.pid, signal) }, 0);
    }

    fn open_files(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.pid)).unwrap().count()
    }
}

impl Drop for Sidecar {
    fn drop(&mut self) {
        let _ = self.supervisor.kill();
        let _ = self.supervisor.wait();
    }
}

#[test]
fn the_job_laps_a_stopped_agent_which_then_counts_its_losses_and_has_the_right_totals() {
    let mut job = Job::new(5, &[]);
    let (context, agent) = (job.init(1, 0), Sidecar::on(&job.folder));
    job.call(&format!("traffic {context} 100"));
    assert_eq!((agent.total("network_sent_bytes"), agent.total("lost_records")), (100 * BYTES_SENT, 0));

    agent.freeze();
    job.call(&format!("traffic {context} 10000"));
    agent.thaw();
    assert_eq!(agent.total("network_sent_bytes"), 10_100 * BYTES_SENT);
    // An operation leaves 14 records, and 32 more inside a sampling window. The ring holds 131,072, less a block or two.
    let lost = agent.total("lost_records");
    assert!((10_000 * 14..=10_000 * 46 + 128).contains(&(lost + 131_072)), "{lost}");

    job.call(&format!("traffic {context} 100"));
    assert_eq!((agent.total("lost_records"), agent.total("processes")), (lost, 1));
}

#[test]
fn the_job_outlives_killed_agents_and_the_next_one_reads_all_that_it_did() {
    let mut job = Job::new(5, &[]);
    let context = job.init(1, 0);
    for _ in 0..3 {
        let agent = Sidecar::on(&job.folder);
        job.call(&format!("traffic {context} 100"));
        assert_eq!(agent.total("processes"), 1);
        drop(agent);
        job.call(&format!("traffic {context} 100"));
    }
    job.kill();
    let agent = Sidecar::on(&job.folder);
    let totals = ["operations_total", "network_sent_bytes", "lost_records"].map(|metric| agent.total(metric));
    assert_eq!((totals, files(&job.folder).len()), ([600, 600 * BYTES_SENT, 0], 0));
}

#[test]
fn a_thousand_restarts_leave_no_file_and_lose_no_operation() {
    let folder = folder();
    let agent = Sidecar::on(folder.path());
    agent.total("processes");
    let open_files = agent.open_files();
    for restart in 1..=1000 {
        let mut job = Job::in_folder(folder.path(), 5, &[]);
        let context = job.init(restart, 0);
        job.call(&format!("traffic {context} 1"));
        job.kill();
        if restart % 8 == 0 {
            assert_eq!((agent.total("operations_total"), files(folder.path()).len()), (restart, 0));
        }
    }
    // The scrape's own connection may still be open.
    assert!(agent.open_files() <= open_files + 1, "an open file keeps its room in the volume");
}
