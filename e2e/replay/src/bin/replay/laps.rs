//! Plays one training step of a recording over and over, for a job that lasts as long as a test needs.
//!
//! Whoever runs the job steers it through a folder that all ranks see. The file `order` holds a Unix time, and then
//! the seconds of the recording that laps play from that time on, or `end`. For each lap, rank N adds a line to the
//! file `rankN`: how many milliseconds its latest call returned late.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use ncclscope_replay::{Action, Call, Event, Player};

use crate::tempo::Tempo;

/// All laps are as long, so a rank that reads an order late is out of step for one lap only.
const LAP: Duration = Duration::from_millis(750);
/// NCCL's number for the state that has the GPU's clock at a kernel's end.
const KERNEL_STOPPED: i32 = 22;

pub(crate) fn play(
    calls: &[Call],
    player: &mut Option<Player>,
    start: SystemTime,
    folder: &Path,
    rank: u32,
) -> Result<()> {
    let mut perform = |call: &Call| player.iter_mut().for_each(|player| _ = player.perform(call));
    let mut log = File::create(folder.join(format!("rank{rank}")))?;
    let (tempo, mut steps, mut sequence) = (Tempo::starting_at(start), HashMap::new(), 0);
    let mut span = String::new();
    calls.iter().filter(|call| matches!(call.action, Action::Init { .. })).for_each(&mut perform);
    for lap in (0..).map(|number| number * LAP) {
        // A step is cut out before its lap begins.
        tempo.wait_until(lap.saturating_sub(Duration::from_millis(20)));
        let order = fs::read_to_string(folder.join("order"))?;
        let (from, ordered) = order.split_once(' ').context("an order is a time and a span")?;
        if UNIX_EPOCH + Duration::from_secs_f64(from.parse()?) <= start + lap {
            ordered.clone_into(&mut span);
        }
        if span == "end" {
            break;
        }
        if !steps.contains_key(&span) {
            steps.insert(span.clone(), step(calls, &span).with_context(|| format!("cannot play {span:?}"))?);
        }
        let ((began, step), mut late) = (&steps[&span], Duration::ZERO);
        for call in step {
            let call = moved(call, *began, lap, &mut sequence);
            tempo.wait_until(call.at);
            perform(&call);
            late = late.max(tempo.time_since(call.at));
        }
        log.write_all(format!("{}\n", late.as_millis()).as_bytes())?;
    }
    calls.iter().filter(|call| matches!(call.action, Action::Finalize { .. })).for_each(perform);
    Ok(())
}

/// The start of a span such as `9.95..10.28`, and all calls of the operations that were enqueued in it.
fn step<'a>(calls: &'a [Call], span: &str) -> Result<(Duration, Vec<&'a Call>)> {
    let (from, to) = span.split_once("..").context("a span is FROM..TO")?;
    let span = Duration::from_secs_f64(from.parse()?)..Duration::from_secs_f64(to.parse()?);
    let mut events = HashSet::new();
    let near =
        calls.iter().skip_while(|call| call.at < span.start).take_while(|call| call.at < span.end + LAP);
    let step: Vec<_> = near
        .filter(|call| match call.action {
            Action::Start { id, parent, .. } => {
                parent.map_or(span.contains(&call.at), |parent| events.contains(&parent)) && events.insert(id)
            }
            Action::State { id, .. } | Action::Stop { id } => events.contains(&id),
            Action::Init { .. } | Action::Finalize { .. } => false,
        })
        .collect();
    ensure!(
        step.last().is_some_and(|last| last.at < span.start + LAP),
        "it is empty, or longer than {LAP:?}"
    );
    Ok((span.start, step))
}

/// The same call in a step that begins at `to`. Collectives are numbered on, so a step has those of one function.
fn moved(call: &Call, from: Duration, to: Duration, next_sequence: &mut u64) -> Call {
    let mut call = Call { at: call.at - from + to, ..call.clone() };
    match &mut call.action {
        Action::Start { event: Event::Coll { sequence, .. }, .. } => {
            *sequence = *next_sequence;
            *next_sequence += 1;
        }
        Action::Start { event: Event::KernelCh { timer, .. }, .. }
        | Action::State { state: KERNEL_STOPPED, argument: Some(timer), .. } => {
            *timer = *timer + to.as_nanos() as u64 - from.as_nanos() as u64;
        }
        _ => {}
    }
    call
}
