//! What `run` learns of its command that no agent can: signals, out-of-memory kills and the GPUs' errors.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use ncclscope_diagnosis::{AgentIdentity, Notice};
use ncclscope_inspect::Cgroup;
use ncclscope_model::evidence::PodEnding;

const MAX_QUEUED: usize = 64;

#[derive(Clone)]
pub(super) struct Notices(Arc<Mutex<Queue>>);

struct Queue {
    notices: Vec<Notice>,
    cgroup: Cgroup,
    oom_kills: u64,
}

impl Notices {
    pub(super) fn start() -> Self {
        let cgroup = Cgroup::own();
        let notices =
            Self(Arc::new(Mutex::new(Queue { notices: Vec::new(), oom_kills: cgroup.oom_kills(), cgroup })));
        let own = notices.clone();
        // It is never joined, since a broken GPU can block it.
        let _ = thread::Builder::new().name("xids".into()).spawn(move || {
            ncclscope_inspect::watch_xids(|gpu, code| own.add(Notice::Xid(gpu, code)));
        });
        notices
    }

    pub(super) fn cancelled(&self) {
        self.add(ended(PodEnding::Cancelled));
    }

    /// A launcher's own status says little, since it also fails when it has ended its ranks on purpose.
    pub(super) fn ended(&self, status: ExitStatus) {
        status.signal().into_iter().for_each(|signal| self.add(ended(PodEnding::Failed(128 + signal))));
    }

    pub(super) fn take(&self) -> Vec<Notice> {
        let mut queue = self.queue();
        let kills = queue.cgroup.oom_kills();
        let has_killed = std::mem::replace(&mut queue.oom_kills, kills) < kills;
        queue.notices.drain(..).chain(has_killed.then(|| ended(PodEnding::OutOfMemory))).collect()
    }

    fn add(&self, notice: Notice) {
        let mut queue = self.queue();
        if queue.notices.len() < MAX_QUEUED {
            queue.notices.push(notice);
        }
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn ended(ending: PodEnding) -> Notice {
    Notice::Ended(AgentIdentity::default(), ending)
}
