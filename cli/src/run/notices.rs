//! What `run` learns of its command that no agent can: signals, out-of-memory kills and the GPUs' errors.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use ncclscope_inspect::Cgroup;
use ncclscope_rendezvous::messages::Event;

const MAX_QUEUED: usize = 64;

#[derive(Clone)]
pub(super) struct Notices(Arc<Mutex<Queue>>);

struct Queue {
    notices: Vec<Event>,
    is_cancelled: bool,
    cgroup: Cgroup,
    oom_kills: u64,
}

impl Notices {
    pub(super) fn start() -> Self {
        let cgroup = Cgroup::own();
        let notices = Self(Arc::new(Mutex::new(Queue {
            notices: Vec::new(),
            is_cancelled: false,
            oom_kills: cgroup.oom_kills(),
            cgroup,
        })));
        let own = notices.clone();
        // It is never joined, since a broken GPU can block it.
        let _ = thread::Builder::new().name("xids".into()).spawn(move || {
            ncclscope_inspect::watch_xids(|gpu, code| own.add(Event::Xid(gpu, code)));
        });
        notices
    }

    pub(super) fn cancelled(&self) {
        self.queue().is_cancelled = true;
        self.add(Event::Cancelled);
    }

    /// For a new collector, which would otherwise take the command's end for a crash.
    pub(super) fn repeat_cancellation(&self) {
        if self.queue().is_cancelled {
            self.add(Event::Cancelled);
        }
    }

    pub(super) fn take(&self) -> Vec<Event> {
        let mut queue = self.queue();
        let kills = queue.cgroup.oom_kills();
        let has_killed = std::mem::replace(&mut queue.oom_kills, kills) < kills;
        queue.notices.drain(..).chain(has_killed.then_some(Event::OutOfMemory)).collect()
    }

    fn add(&self, notice: Event) {
        let mut queue = self.queue();
        if queue.notices.len() < MAX_QUEUED {
            queue.notices.push(notice);
        }
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
