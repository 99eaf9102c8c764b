//! The ways out for a page of metrics: a textfile, an OTLP collector, and a port to be scraped on.
//!
//! Each has a thread of its own and is handed only the latest page. So one that is slow or dead holds up neither the
//! others nor diagnosis, and no backlog grows. Counters are running totals, so a page that is skipped loses no count.

mod collector;
mod listen;
mod otlp;
mod retry;
mod textfile;

use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ncclscope_metrics::{Labels, Metric, MetricSet};
use tokio::sync::watch;
use tokio::time::timeout;
use tracing::{info, warn};

pub use self::collector::OtlpEndpoint;
use self::otlp::Pusher;
use self::retry::PushError;
use self::textfile::Textfile;

const FAILURES: Metric = Metric::counter("ncclscope_export_failures_total", "Writes and pushes that failed");
/// What is scraped is at most this old.
const SCRAPED_PAGE_LASTS: Duration = Duration::from_millis(900);

/// Sends pages wherever it has been told to. At first that is nowhere.
pub struct Exporter {
    labels: Labels,
    interval: Duration,
    outputs: Vec<Output>,
    /// Each thread that delivers holds a sender until it ends.
    delivering: (mpsc::Sender<()>, mpsc::Receiver<()>),
}

struct Output {
    pages: watch::Sender<Arc<MetricSet>>,
    every: Duration,
    due_at: Instant,
    failures: Option<(&'static str, Arc<AtomicU64>)>,
}

impl Exporter {
    /// `labels` say whose metrics these are.
    pub fn new(labels: Labels, interval: Duration) -> Self {
        Self { labels, interval, outputs: Vec::new(), delivering: mpsc::channel() }
    }

    /// Keeps a file in this folder for node_exporter.
    pub fn write_to(&mut self, folder: &Path) -> Result<()> {
        let file = Textfile::new(folder, &self.labels)?;
        self.deliver("textfile", async move |page| Ok(file.write(page)?))
    }

    /// Pushes over OTLP.
    pub fn push_to(&mut self, collector: OtlpEndpoint) -> Result<()> {
        let pusher = Pusher::new(collector, &self.labels)?;
        self.deliver("otlp", async move |page| pusher.push(page).await)
    }

    /// Answers `GET /metrics`, and returns where.
    pub fn listen_on(&mut self, address: SocketAddr) -> Result<SocketAddr> {
        let listener = TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
        listener.set_nonblocking(true)?;
        let (address, (pages, latest)) = (listener.local_addr()?, watch::channel(Arc::default()));
        on_a_thread("listen", async move || listen::answer(listener, latest).await)?;
        self.outputs.push(Output {
            pages,
            every: SCRAPED_PAGE_LASTS,
            due_at: Instant::now(),
            failures: None,
        });
        Ok(address)
    }

    fn deliver(
        &mut self,
        name: &'static str,
        deliver: impl AsyncFn(&MetricSet) -> Result<(), PushError> + Send + 'static,
    ) -> Result<()> {
        let ((pages, latest), count) = (watch::channel(Arc::default()), Arc::<AtomicU64>::default());
        let (failures, delivering) = (Some((name, count.clone())), self.delivering.0.clone());
        on_a_thread(name, async move || {
            keep_delivering(name, latest, deliver, &count).await;
            drop(delivering);
        })?;
        self.outputs.push(Output { pages, every: self.interval, due_at: Instant::now(), failures });
        Ok(())
    }

    /// Call it often. If any output is due, `make` is asked for a page whose series have the labels given.
    pub fn offer(&mut self, make: impl FnOnce(&Labels) -> MetricSet) {
        let now = Instant::now();
        if self.outputs.iter().all(|output| output.due_at > now) {
            return;
        }
        let mut page = make(&self.labels);
        self.write_failures(&mut page, &self.labels);
        let page = Arc::new(page);
        for output in self.outputs.iter_mut().filter(|output| output.due_at <= now) {
            output.pages.send_replace(page.clone());
            output.due_at = (output.due_at + output.every).max(now);
        }
    }

    /// Sends a last page, and waits for that no longer than `patience`.
    pub fn finish(mut self, patience: Duration, make: impl FnOnce(&Labels) -> MetricSet) {
        self.outputs.iter_mut().for_each(|output| output.due_at = Instant::now());
        self.offer(make);
        let Self { outputs, delivering: (own, all_done), .. } = self;
        drop((outputs, own));
        if all_done.recv_timeout(patience) == Err(mpsc::RecvTimeoutError::Timeout) {
            warn!("the last metrics were not delivered within {patience:?}");
        }
    }

    pub(crate) fn write_failures(&self, page: &mut MetricSet, labels: &Labels) {
        for (name, count) in self.outputs.iter().filter_map(|output| output.failures.as_ref()) {
            page.set(FAILURES, &labels.with([("output", name)]), count.load(Relaxed) as f64);
        }
    }
}

/// Ends once the last page has had its one try.
async fn keep_delivering(
    name: &str,
    mut latest: watch::Receiver<Arc<MetricSet>>,
    deliver: impl AsyncFn(&MetricSet) -> Result<(), PushError>,
    failures: &AtomicU64,
) {
    let (mut ending, mut failures_in_a_row) = (latest.clone(), 0);
    while latest.changed().await.is_ok() {
        let page = latest.borrow_and_update().clone();
        let Err(PushError { error, retry }) = deliver(&page).await else {
            if std::mem::take(&mut failures_in_a_row) > 0 {
                info!("the {name} output works again");
            }
            continue;
        };
        if failures_in_a_row == 0 {
            warn!("{error:#}. The job is not affected, and we keep trying");
        }
        failures.fetch_add(1, Relaxed);
        if let Some(pause) = retry.pause(failures_in_a_row)
            && timeout(pause, ending.wait_for(|_| false)).await.is_err()
        {
            latest.mark_changed();
        }
        failures_in_a_row = failures_in_a_row.saturating_add(1);
    }
}

fn on_a_thread(name: &str, work: impl AsyncFnOnce() + Send + 'static) -> Result<()> {
    // A resolver that hangs would otherwise get another thread for each push.
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(1).build()?;
    std::thread::Builder::new().name(name.into()).spawn(move || {
        runtime.block_on(work());
        runtime.shutdown_background();
    })?;
    Ok(())
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}

#[cfg(test)]
mod tests {
    use super::retry::Retry;
    use super::*;

    #[test]
    fn a_page_that_met_a_busy_collector_is_sent_again_and_the_last_one_waits_for_no_pause() {
        let mut exporter = Exporter::new(Labels::default(), Duration::from_secs(300));
        let ((tried, tries), count) = (mpsc::channel(), AtomicU64::new(0));
        let busy = async move |page: &MetricSet| {
            tried.send(page.to_string()).unwrap();
            let retry = Retry::After(Duration::from_secs(300 * count.fetch_add(1, Relaxed)));
            Err(PushError { error: anyhow::anyhow!("it is busy"), retry })
        };
        exporter.deliver("busy", busy).unwrap();
        exporter.offer(|_| MetricSet::default());
        assert_eq!(tries.recv().unwrap(), tries.recv().unwrap());
        exporter.finish(Duration::from_secs(60), |_| MetricSet::default());
        assert_eq!(tries.try_iter().count(), 1);
    }

    #[test]
    fn an_output_that_hangs_holds_one_page_and_nothing_else_up() {
        let folder = tempfile::tempdir().unwrap();
        let mut exporter = Exporter::new(Labels::default(), Duration::ZERO);
        let (entered, has_entered) = mpsc::channel();
        let hang = async move |_: &MetricSet| {
            entered.send(()).unwrap();
            std::future::pending().await
        };
        exporter.deliver("hung", hang).unwrap();
        exporter.write_to(folder.path()).unwrap();
        let page = |number: u32| {
            let mut page = MetricSet::default();
            page.set(Metric::gauge("round", "Which"), &Labels::default(), number.into());
            page
        };
        (0..500).for_each(|number| exporter.offer(|_| page(number)));
        has_entered.recv().unwrap();
        exporter.finish(Duration::from_millis(1), |_| page(500));

        let is_last = |file: std::fs::DirEntry| {
            std::fs::read_to_string(file.path()).is_ok_and(|text| text.contains("\nround 500\n"))
        };
        let began = Instant::now();
        while !folder.path().read_dir().unwrap().flatten().any(is_last) {
            assert!(began.elapsed() < Duration::from_secs(30), "the last page was never written");
            std::thread::sleep(Duration::from_millis(5));
        }
        assert!(has_entered.try_recv().is_err(), "it was given a second page while it had one");
    }
}
