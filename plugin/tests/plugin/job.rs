//! A process that has loaded the plugin, driven one callback at a time through `c/host.c`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::LazyLock;

use ncclscope_journal::{Chunk, FILE_SUFFIX, Reader, Record};
use tempfile::TempDir;

pub(crate) const VERSIONS: [u8; 5] = [4, 5, 6, 7, 8];
pub(crate) const GROUP: u64 = 1;
pub(crate) const COLL: u64 = 2;
pub(crate) const P2P: u64 = 4;
pub(crate) const PROXY_OP: u64 = 8;
pub(crate) const PROXY_STEP: u64 = 16;
pub(crate) const KERNEL_CH: u64 = 64;
pub(crate) const GROUP_API: u64 = 256;
pub(crate) const COLL_API: u64 = 512;
pub(crate) const P2P_API: u64 = 1024;
pub(crate) const CE_COLL: u64 = 4096;

/// The one that cargo built beside this test, unless `PLUGIN` names another.
pub(crate) fn library() -> PathBuf {
    let beside = || std::env::current_exe().unwrap().with_file_name("libnccl_profiler_scope.so");
    std::env::var_os("PLUGIN").map_or_else(beside, PathBuf::from)
}

pub(crate) fn compile(name: &str, flags: &[&str]) -> PathBuf {
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("plugin-{name}"));
    // Another test process may be running the last one.
    let draft = program.with_extension(std::process::id().to_string());
    let mut cc = Command::new("cc");
    cc.arg(format!("{}/tests/c/{name}.c", env!("CARGO_MANIFEST_DIR"))).args(["-Wall", "-ldl"]).args(flags);
    assert!(cc.arg("-o").arg(&draft).status().expect("a C compiler is installed").success());
    fs::rename(draft, &program).unwrap();
    program
}

pub(crate) fn folder() -> TempDir {
    tempfile::tempdir_in("/dev/shm")
        .ok()
        .filter(|_| has_roomy_shm())
        .unwrap_or_else(|| TempDir::new().unwrap())
}

fn has_roomy_shm() -> bool {
    // SAFETY: all zeros is a valid statvfs, and the call gets a C string and a pointer to it.
    unsafe {
        let mut volume: libc::statvfs = std::mem::zeroed();
        libc::statvfs(c"/dev/shm".as_ptr(), &mut volume) == 0 && volume.f_bavail * volume.f_frsize > 1 << 30
    }
}

pub(crate) fn files(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

pub(crate) fn drain(reader: &mut Reader) -> Vec<Record> {
    let mut records = Vec::new();
    reader.drain(|record| records.push(record)).unwrap();
    records
}

pub(crate) fn steps(records: &[Record]) -> Vec<Chunk> {
    records
        .iter()
        .filter_map(|record| if let Record::Chunk(step) = record { Some(*step) } else { None })
        .collect()
}

pub(crate) struct Job {
    process: Child,
    commands: ChildStdin,
    answers: BufReader<ChildStdout>,
    pub(crate) log: Vec<String>,
    pub(crate) folder: PathBuf,
    _own_folder: Option<TempDir>,
}

impl Job {
    pub(crate) fn new(version: u8, variables: &[(&str, &str)]) -> Self {
        let folder = folder();
        let mut job = Self::in_folder(folder.path(), version, variables);
        job._own_folder = Some(folder);
        job
    }

    pub(crate) fn in_folder(folder: &Path, version: u8, variables: &[(&str, &str)]) -> Self {
        static HOST: LazyLock<PathBuf> = LazyLock::new(|| compile("host", &["-pthread"]));
        let mut command = Command::new(&*HOST);
        command.env_clear().env("NCCL_SCOPE_DIR", folder).envs(variables.iter().copied());
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let commands = process.stdin.take().unwrap();
        let answers = BufReader::new(process.stdout.take().unwrap());
        let mut job =
            Self { process, commands, answers, log: Vec::new(), folder: folder.into(), _own_folder: None };
        job.load(version);
        job
    }

    pub(crate) fn call(&mut self, command: &str) -> u64 {
        self.commands.write_all(format!("{command}\n").as_bytes()).unwrap();
        for line in (&mut self.answers).lines().map(Result::unwrap) {
            match line.strip_prefix("log ") {
                Some(message) => self.log.push(message.into()),
                None => return line.parse().unwrap(),
            }
        }
        panic!("the job died at `{command}`: {:?}", self.process.wait());
    }

    pub(crate) fn dies_of(&mut self, command: &str) -> ExitStatus {
        self.commands.write_all(format!("{command}\nexit\n").as_bytes()).unwrap();
        self.process.wait().unwrap()
    }

    pub(crate) fn load(&mut self, version: u8) {
        self.call(&format!("load {} {version}", library().display()));
    }

    /// Gives the job a tmpfs of its own at `path`, or says that the test cannot run here.
    pub(crate) fn can_mount(&mut self, path: &Path, options: &str) -> bool {
        let is_mounted = self.call(&format!("mount {} {options}", path.display())) == 1;
        assert!(is_mounted || std::env::var_os("CI").is_none(), "CI must allow mount namespaces");
        if !is_mounted {
            // Past the test harness, which would hide it.
            let _ = writeln!(std::io::stderr(), "NOT RUN: this test needs root, or user namespaces");
        }
        is_mounted
    }

    /// A path as the job sees it.
    pub(crate) fn inside(&self, path: &Path) -> PathBuf {
        format!("/proc/{}/root{}", self.process.id(), path.display()).into()
    }

    pub(crate) fn pid(&self) -> u32 {
        self.process.id()
    }

    pub(crate) fn journal(&self) -> PathBuf {
        let own = format!("/{}-", self.process.id());
        let mut journals = files(&self.folder);
        journals.retain(|path| {
            path.to_str().is_some_and(|path| path.contains(&own) && path.ends_with(FILE_SUFFIX))
        });
        assert_eq!(journals.len(), 1, "{journals:?}");
        journals.remove(0)
    }

    pub(crate) fn reader(&self) -> Reader {
        Reader::open(&self.journal()).unwrap()
    }

    pub(crate) fn records(&self) -> Vec<Record> {
        drain(&mut self.reader())
    }

    pub(crate) fn times_said(&self, words: &str) -> usize {
        self.log.iter().filter(|line| line.starts_with("ncclscope: ") && line.contains(words)).count()
    }

    pub(crate) fn kill(&mut self) {
        let _ = self.process.kill();
        self.process.wait().unwrap();
    }

    /// Joins a communicator of four ranks on four nodes.
    pub(crate) fn init(&mut self, id: u64, rank: u32) -> u64 {
        self.call(&format!("init {id} null 4 4 {rank}"))
    }

    pub(crate) fn start(&mut self, context: u64, kind: u64, parent: u64, fields: &str) -> u64 {
        self.call(&format!("start {context} {kind} {parent} {fields}"))
    }

    pub(crate) fn state(&mut self, handle: u64, state: i32, argument: u64) {
        self.call(&format!("state {handle} {state} {argument}"));
    }

    pub(crate) fn stop(&mut self, handle: u64) {
        self.call(&format!("stop {handle}"));
    }

    /// Enqueues 4 KiB. As in NCCL, the handle has been stopped before anything runs.
    pub(crate) fn all_reduce(&mut self, context: u64, sequence: u64) -> u64 {
        let group = self.start(context, GROUP, 0, "");
        let handle =
            self.start(context, COLL, group, &format!("AllReduce {sequence} 1024 ncclFloat32 RING LL"));
        self.stop(handle);
        self.stop(group);
        handle
    }

    pub(crate) fn transfer(&mut self, context: u64, operation: u64, peer: u32, sends: bool) -> u64 {
        self.start(context, PROXY_OP, operation, &format!("{peer} 0 {}", u8::from(sends)))
    }

    pub(crate) fn step(&mut self, context: u64, transfer: u64, number: u32) -> u64 {
        self.start(context, PROXY_STEP, transfer, &number.to_string())
    }

    /// One whole transfer of one step. Where NCCL's size is stale, it is wrong here.
    pub(crate) fn exchange(&mut self, context: u64, operation: u64, (peer, sends): (u32, bool), bytes: u64) {
        let transfer = self.transfer(context, operation, peer, sends);
        let step = self.step(context, transfer, 0);
        let states = if sends { [(8, 1), (20, 2), (9, bytes)] } else { [(10, 1), (11, bytes), (12, 2)] };
        states.into_iter().for_each(|(state, size)| self.state(step, state, size));
        self.stop(step);
        self.stop(transfer);
    }

    /// An all-reduce that sends 512 bytes to rank 1.
    pub(crate) fn work(&mut self, context: u64, sequence: u64) {
        let operation = self.all_reduce(context, sequence);
        self.exchange(context, operation, (1, true), 512);
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.kill();
    }
}
