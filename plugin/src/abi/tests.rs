//! What cannot be provoked in the built library: a panic. These calls cross the same `extern "C"` boundary.

use std::cell::Cell;

use ncclscope_journal::{Process, Reader, Writer};

use super::*;

thread_local! {
    static RECORDER: Cell<Option<&'static Recorder>> = const { Cell::new(None) };
    static CLOCK_READS: Cell<Option<u64>> = const { Cell::new(None) };
}

/// Panics when it is prepared, and when its clock is read unless reads are being counted.
struct Faulty;

impl Platform for Faulty {
    fn prepare(_: *const std::ffi::c_void, _: &dyn Fn(&str)) {
        panic!("forced");
    }

    fn recorder() -> Option<&'static Recorder> {
        RECORDER.get()
    }

    fn now() -> u64 {
        CLOCK_READS.replace(CLOCK_READS.get().map(|reads| reads + 1)).expect("forced") + 1
    }

    fn give_up() {
        RECORDER.set(None);
    }
}

/// The first step of a send, in a new journal.
fn first_step(folder: &std::path::Path, mask: &AtomicI32) -> Handle {
    let journal = Writer::create(Some(folder), &Process::default(), Clock::Monotonic).unwrap();
    let recorder = Box::leak(Box::new(Recorder::new(journal)));
    RECORDER.set(Some(recorder));
    let (mut context, communicator) =
        (0, Communicator { id: 1, name: ptr::null(), nodes: 2, ranks: 2, rank: 0 });
    // SAFETY: both pointers are to live variables.
    let status = unsafe { init::<Faulty, v5::Profiler>(&mut context, mask.as_ptr(), communicator, None) };
    assert_eq!(status, SUCCESS);
    let start = |event| recorder.start((5, Context(context)), event, Faulty::now, |_, _| None);
    let operation = start(Event::Launch);
    start(Event::Transfer { operation, peer: 1, channel: 0, sends: true, chunks: 1 }).chunk(0)
}

fn state(handle: Handle, state: c_int) -> c_int {
    // SAFETY: the argument may be null.
    unsafe { record_state::<Faulty, v5::Profiler>(handle, state, ptr::null()) }
}

#[test]
fn a_panic_returns_success_is_counted_once_and_ends_the_callbacks() {
    let (folder, mask) = (tempfile::tempdir().unwrap(), AtomicI32::new(0));
    let step = first_step(folder.path(), &mask);
    assert_ne!(mask.load(Relaxed), 0);
    assert_eq!([state(step, 9), state(step, 9), stop_event::<Faulty>(step)], [SUCCESS; 3]);
    assert_eq!(mask.load(Relaxed), 0);

    let mut reader =
        Reader::open(&folder.path().read_dir().unwrap().next().unwrap().unwrap().path()).unwrap();
    reader.drain(drop).unwrap();
    assert_eq!(reader.panics(), 1);
    let mut agent = ncclscope_agent::Folder::new(folder.path());
    agent.read();
    assert!(agent.agent().metrics().contains("ncclscope_blind_spot{reason=\"plugin_failed\"} 1"));
}

#[test]
fn of_a_sends_offers_only_the_first_two_read_the_clock() {
    let (folder, mask) = (tempfile::tempdir().unwrap(), AtomicI32::new(0));
    CLOCK_READS.set(Some(0));
    let step = first_step(folder.path(), &mask);
    (0..1000).for_each(|_| _ = state(step, 20));
    assert_eq!(CLOCK_READS.get(), Some(2));
}
