//! Any sequence of callbacks, and any damage to what they wrote. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` search further.

use std::fs::File;
use std::os::unix::fs::FileExt;

use ncclscope_agent::Folder;
use ncclscope_protocol::{Reply, Request};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::job::{CE_COLL, COLL, GROUP, Job, KERNEL_CH, P2P, PROXY_OP, PROXY_STEP, VERSIONS, drain};

/// A context or a handle: mostly one of the last that the plugin gave out, sometimes with a bit flipped.
#[derive(Clone, Copy, Debug)]
enum Pointer {
    Recent(usize),
    Flipped(usize, u32),
    Wild(u64),
}

impl Pointer {
    fn among(self, given: &[u64]) -> u64 {
        let recent = |age: usize| given.iter().rev().nth(age).copied().unwrap_or(0);
        match self {
            Self::Recent(age) => recent(age),
            Self::Flipped(age, bit) => recent(age) ^ 1 << bit,
            Self::Wild(bits) => bits,
        }
    }
}

#[derive(Clone, Debug)]
enum Call {
    Init([u64; 4]),
    Start {
        context: Pointer,
        kind: u64,
        parent: Pointer,
        name: &'static str,
        numbers: [u64; 3],
    },
    State(Pointer, i32, u64),
    Stop(Pointer),
    Finalize(Pointer),
    /// Well-formed work, which the other calls can then spoil.
    Work(Pointer, u64),
    Read,
}

fn number() -> impl Strategy<Value = u64> {
    prop_oneof![4 => 0..4u64, 1 => any::<u64>(), 1 => select(vec![u64::MAX, i64::MAX as u64, 1 << 31, 1 << 24])]
}

fn pointer() -> impl Strategy<Value = Pointer> {
    prop_oneof![
        8 => (0..4usize).prop_map(Pointer::Recent),
        1 => (0..4usize, 0..64u32).prop_map(|(age, bit)| Pointer::Flipped(age, bit)),
        1 => number().prop_map(Pointer::Wild),
    ]
}

fn call() -> impl Strategy<Value = Call> {
    let kind =
        select(vec![GROUP, COLL, P2P, PROXY_OP, PROXY_OP, PROXY_STEP, PROXY_STEP, KERNEL_CH, CE_COLL, 128]);
    let name = select(vec!["AllReduce", "AllGather", "Broadcast", "Send", "Recv", "ncclFloat64", "null"]);
    prop_oneof![
        1 => [number(), number(), number(), number()].prop_map(Call::Init),
        12 => (pointer(), kind, pointer(), name, [number(), number(), number()])
            .prop_map(|(context, kind, parent, name, numbers)| Call::Start { context, kind, parent, name, numbers }),
        10 => (pointer(), select(vec![8, 9, 10, 11, 20, 22]), number())
            .prop_map(|(handle, state, argument)| Call::State(handle, state, argument)),
        5 => pointer().prop_map(Call::Stop),
        1 => pointer().prop_map(Call::Finalize),
        1 => (pointer(), number()).prop_map(|(context, sequence)| Call::Work(context, sequence)),
        1 => Just(Call::Read),
    ]
}

fn perform(job: &mut Job, agent: &mut Folder, calls: &[Call]) {
    let (mut contexts, mut handles) = (Vec::from_iter((0..4).map(|id| job.init(id, 0))), Vec::new());
    for call in calls {
        match *call {
            Call::Init([id, nodes, ranks, rank]) => {
                contexts.push(job.call(&format!("init {id} null {nodes} {ranks} {rank}")));
            }
            Call::Start { context, kind, parent, name, numbers: [a, b, c] } => {
                let fields = match kind {
                    COLL | P2P => format!("{name} {a} {b} {name} RING LL"),
                    CE_COLL => format!("{name} {a} {name}"),
                    _ => format!("{a} {b} {}", c % 2),
                };
                let handle = job.start(context.among(&contexts), kind, parent.among(&handles), &fields);
                handles.extend(Some(handle).filter(|&handle| handle != 0));
            }
            Call::State(handle, state, argument) => job.state(handle.among(&handles), state, argument),
            Call::Stop(handle) => job.stop(handle.among(&handles)),
            Call::Finalize(context) => _ = job.call(&format!("finalize {}", context.among(&contexts))),
            Call::Work(context, sequence) => job.work(context.among(&contexts), sequence),
            Call::Read => agent.read(),
        }
    }
}

/// Overflow is checked in tests, so any that a journal can cause in the agent fails here.
fn assert_answers(agent: &mut Folder) {
    let request =
        Request { slice: Some((0, 1 << 60)), max_links: 8, wants_progress: true, ..Request::default() };
    Reply::decode(&agent.answer(&request).encode()).expect("the collector accepts the answer");
}

fn config() -> ProptestConfig {
    let given = ProptestConfig::default();
    let is_set = |name| std::env::var_os(name).is_some();
    ProptestConfig {
        cases: if is_set("PROPTEST_CASES") { given.cases } else { 48 },
        rng_seed: if is_set("PROPTEST_RNG_SEED") { given.rng_seed } else { RngSeed::Fixed(1) },
        failure_persistence: None,
        max_shrink_iters: 300,
        ..given
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn no_sequence_of_callbacks_upsets_the_plugin_or_the_agent(
        version in select(VERSIONS.to_vec()),
        calls in vec(call(), 0..400),
    ) {
        let mut job = Job::new(version, &[]);
        let mut agent = Folder::new(&job.folder);
        perform(&mut job, &mut agent, &calls);
        assert_answers(&mut agent);
        let mut reader = job.reader();
        drain(&mut reader);
        prop_assert_eq!(reader.panics(), 0);
        job.kill();
        assert_answers(&mut agent);
    }

    #[test]
    fn no_damage_to_a_journal_in_use_upsets_the_job_or_the_agent(
        calls in vec(call(), 100),
        damage in vec((any::<Index>(), 0..2usize, number()), 1..40),
    ) {
        let mut job = Job::new(5, &[]);
        let mut agent = Folder::new(&job.folder);
        perform(&mut job, &mut agent, &calls);
        // Most of a journal is empty, so the damage goes to words in use and to their neighbours.
        let bytes = std::fs::read(job.journal()).unwrap();
        let pages = bytes.chunks(4096).enumerate().filter(|(_, page)| **page != [0; 4096]);
        let words = pages.flat_map(|(number, page)| (number * 512..).zip(page.chunks(8)));
        let used: Vec<_> = words.filter(|(_, word)| **word != [0; 8]).map(|(index, _)| index).collect();
        let (file, mut reader) = (File::options().write(true).open(job.journal()).unwrap(), job.reader());
        for (place, beside, word) in damage {
            file.write_all_at(&word.to_ne_bytes(), (place.get(&used) + beside) as u64 * 8).unwrap();
        }
        assert_answers(&mut agent);
        assert_answers(&mut Folder::new(&job.folder));
        perform(&mut job, &mut agent, &calls);
        // It may refuse the file by now.
        let _ = reader.drain(drop);
        job.kill();
        assert_answers(&mut agent);
    }
}
