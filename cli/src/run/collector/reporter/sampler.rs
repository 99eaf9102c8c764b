//! A thread that takes readings at a steady pace.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use ncclscope_report::Reading;

use super::SharedState;

/// One that is stuck in a driver is left behind after this.
const STOPS_WITHIN: Duration = Duration::from_secs(1);

/// It stops when dropped.
pub(super) struct SamplerThread {
    stop: Option<Sender<()>>,
    stopped: Receiver<()>,
}

/// What a sampler's thread is given.
pub(super) struct Ticker {
    pub(super) record: Arc<SharedState>,
    stop: Receiver<()>,
}

impl SamplerThread {
    pub(super) fn start(name: &str, record: &Arc<SharedState>, sample: fn(&Ticker)) -> std::io::Result<Self> {
        let ((stop, told_to_stop), (alive, stopped)) = (mpsc::channel(), mpsc::channel::<()>());
        let pace = Ticker { record: record.clone(), stop: told_to_stop };
        thread::Builder::new().name(name.into()).spawn(move || {
            sample(&pace);
            drop(alive);
        })?;
        Ok(Self { stop: Some(stop), stopped })
    }
}

impl Drop for SamplerThread {
    fn drop(&mut self) {
        self.stop = None;
        let _ = self.stopped.recv_timeout(STOPS_WITHIN);
    }
}

impl Ticker {
    /// Calls `read` with the seconds since its last call, until the sampler is dropped.
    pub(super) fn every(&self, period: Duration, mut read: impl FnMut(f64) -> Vec<Reading>) {
        let mut before = self.record.now();
        while self.stop.recv_timeout(period) == Err(RecvTimeoutError::Timeout) {
            let now = self.record.now();
            let readings = read(now.duration_since(before).as_secs_f64());
            // After a stall, a reading says nothing of the time that was missed.
            let span = before.max(now - 4 * period)..now;
            let timeline_builder = &mut self.record.known().timeline_builder;
            readings.into_iter().for_each(|reading| timeline_builder.note(&span, reading));
            before = now;
        }
    }
}
