//! The collector's end of a connection to a task, or to `watch`.
//!
//! An answer has no deadline. A task that is stopped answers when it runs again, and one that has lost us calls anew.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use ncclscope_collector::{Answer, CollectorContext, Connection, MonotonicClock};
use ncclscope_model::Snapshot;
use ncclscope_rendezvous::messages::{Order, Progress, Response, Welcome};
use ncclscope_rendezvous::{Caller, Stream, receive, send};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{Semaphore, oneshot, watch};
use tokio::task::AbortHandle;
use tokio::time::timeout;

use super::offset::Offset;

const KEEP_ALIVE_AFTER: Duration = Duration::from_secs(2);
/// A task that takes longer keeps no other from being asked.
const MAX_TURN: Duration = Duration::from_millis(100);

/// The first wakes the task, and the others find it awake.
const PINGS: usize = 3;
const PING_WITHIN: Duration = Duration::from_millis(3);

/// What the collector hears of, beside replies. Numbers are tasks'.
pub(super) enum Incoming {
    Call(Caller),
    Progress(u32, Progress),
    Closed(u32),
}

enum Outgoing {
    Welcome,
    Ask { request: Vec<u8>, is_last: bool, answer: oneshot::Sender<Answer> },
    Ping(oneshot::Sender<()>),
    Order(Order),
}

/// A task responds in the order in which it was asked.
enum Awaited {
    Reply(oneshot::Sender<Answer>),
    Clock(oneshot::Sender<()>),
}

/// The way to one task, over whichever connection it last made.
#[derive(Clone, Default)]
pub(super) struct Line(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    connection: Option<(UnboundedSender<Outgoing>, AbortHandle)>,
    is_last: bool,
    is_asked: bool,
}

impl Line {
    /// A task that has called expects a welcome, and the parent does not.
    pub(super) fn connect(
        &self,
        (number, has_called): (u32, bool),
        stream: Box<dyn Stream>,
        clock: MonotonicClock,
        incoming: UnboundedSender<Incoming>,
    ) {
        let (outgoing, mut queue) = unbounded_channel();
        if has_called {
            let _ = outgoing.send(Outgoing::Welcome);
        }
        let task = tokio::spawn(async move {
            let _ = converse(number, stream, &mut queue, clock, &incoming).await;
            drop(queue);
            let _ = incoming.send(Incoming::Closed(number));
        });
        if let Some((_, earlier)) = self.state().connection.replace((outgoing, task.abort_handle())) {
            earlier.abort();
        }
    }

    pub(super) fn is_open(&self) -> bool {
        self.state().connection.as_ref().is_some_and(|(outgoing, _)| !outgoing.is_closed())
    }

    /// Whether requests are to ask for all that the task still holds.
    pub(super) fn set_last(&self, is_last: bool) {
        self.state().is_last = is_last;
    }

    /// Learns the task's clock, for its next reply. One that still owes a reply is left alone.
    pub(super) async fn ping(&self) {
        if self.state().is_asked {
            return;
        }
        for _ in 0..PINGS {
            let (done, has_come) = oneshot::channel();
            self.queue(Outgoing::Ping(done));
            if !matches!(timeout(PING_WITHIN, has_come).await, Ok(Ok(()))) {
                return;
            }
        }
    }

    pub(super) fn order(&self, order: Order) {
        self.queue(Outgoing::Order(order));
    }

    fn queue(&self, message: Outgoing) {
        let _ = self.state().connection.as_ref().map(|(outgoing, _)| outgoing.send(message));
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Connection for Line {
    async fn exchange(&mut self, request: &[u8], _: &CollectorContext, turns: &Semaphore) -> Result<Answer> {
        let turn = turns.acquire().await?;
        let ((answer, mut answered), is_last) = (oneshot::channel(), self.state().is_last);
        self.queue(Outgoing::Ask { request: request.into(), is_last, answer });
        self.state().is_asked = true;
        let prompt = timeout(MAX_TURN, &mut answered).await;
        drop(turn);
        let answer = if let Ok(answer) = prompt { answer } else { answered.await };
        self.state().is_asked = false;
        answer.context("it has hung up")
    }
}

async fn converse(
    number: u32,
    stream: Box<dyn Stream>,
    queue: &mut UnboundedReceiver<Outgoing>,
    clock: MonotonicClock,
    incoming: &UnboundedSender<Incoming>,
) -> Result<()> {
    let ((mut input, mut output), (asked, mut unanswered)) = (tokio::io::split(stream), unbounded_channel());
    let writing = async {
        loop {
            match timeout(KEEP_ALIVE_AFTER, queue.recv()).await {
                Ok(Some(Outgoing::Welcome)) => send(&mut output, &Welcome::Ok(()), &[]).await?,
                Ok(Some(Outgoing::Ask { request, is_last, answer })) => {
                    let sent_at = clock.now();
                    let _ = asked.send((sent_at, Awaited::Reply(answer)));
                    send(&mut output, &Order::Ask { sent_at, is_last }, &request).await?;
                }
                Ok(Some(Outgoing::Ping(done))) => {
                    let _ = asked.send((clock.now(), Awaited::Clock(done)));
                    send(&mut output, &Order::Ping, &[]).await?;
                }
                Ok(Some(Outgoing::Order(order))) => send(&mut output, &order, &[]).await?,
                Ok(None) => return anyhow::Ok(()),
                Err(_) => send(&mut output, &Order::KeepAlive, &[]).await?,
            }
        }
    };
    let reading = async {
        let mut offset = None;
        while let Ok((response, body)) = receive(&mut input).await {
            let came_at = clock.now();
            let awaited = if let Response::Ended(_) = response { None } else { unanswered.try_recv().ok() };
            match (response, awaited) {
                (Response::Ended(progress), _) => drop(incoming.send(Incoming::Progress(number, progress))),
                (Response::Clock(theirs), Some((sent_at, Awaited::Clock(done)))) => {
                    offset = Some(Offset::after_ping(offset, (sent_at, came_at), theirs));
                    let _ = done.send(());
                }
                (Response::Reply(taken, given, progress), Some((sent_at, Awaited::Reply(answer)))) => {
                    // First, so that a round that has the reply has this too.
                    let _ = incoming.send(Incoming::Progress(number, progress));
                    let span = (sent_at, came_at);
                    let (from, to) = offset.map_or(span, |offset| offset.narrow(span, (taken, given)));
                    let _ = answer.send(Answer::new(from, to, body));
                }
                _ => return,
            }
        }
    };
    tokio::select! {
        biased;
        () = reading => Ok(()),
        outcome = writing => outcome,
    }
}

pub(super) async fn refuse(mut stream: Box<dyn Stream>, why: String) {
    let _ = send(&mut stream, &Welcome::Err(why), &[]).await;
}

/// A watcher that reads slowly misses states, and holds nothing up.
pub(super) async fn show(
    mut stream: Box<dyn Stream>,
    name: String,
    mut states: watch::Receiver<Arc<Snapshot>>,
) -> Result<()> {
    send(&mut stream, &Welcome::Ok(()), &[]).await?;
    send(&mut stream, &name, &[]).await?;
    loop {
        let state = states.borrow_and_update().clone();
        send(&mut stream, &Order::State(state), &[]).await?;
        timeout(KEEP_ALIVE_AFTER, states.changed()).await.unwrap_or(Ok(()))?;
    }
}
