//! What NCCL's events become, with the oddities that real NCCL has.

use ncclscope_journal::{
    Algorithm, CallState, CopyFunction, Function, Member, Operation, Protocol, Record, Route, monotonic_nanos,
};

use crate::job::{
    CE_COLL, COLL, COLL_API, GROUP, GROUP_API, Job, KERNEL_CH, P2P, P2P_API, VERSIONS, drain, steps,
};

fn member(records: &[Record]) -> Member {
    let Record::Joined(communicator) = &records[0] else { panic!("{records:?}") };
    communicator.member
}

fn collectives(records: &[Record]) -> Vec<Operation> {
    let operation = |record: &Record| match record {
        Record::Collective { operation, .. } => Some(*operation),
        _ => None,
    };
    records.iter().filter_map(operation).collect()
}

#[test]
fn every_version_records_a_collective_from_enqueue_to_its_last_step() {
    for version in VERSIONS {
        let mut job = Job::new(version, &[("NCCL_SCOPE_KERNELS", "on")]);
        let context = job.call("init 0xfeedfacecafebeef tensor 2 16 9");
        let group = job.start(context, GROUP, 0, "");
        assert_ne!(group, 0, "without it NCCL 2.27 reports no collective");
        let coll = job.start(context, COLL, group, "ReduceScatter 41 1000 ncclBfloat16 NVLS_TREE LL128");
        job.stop(coll);
        let before = monotonic_nanos();
        let kernel = job.start(context, KERNEL_CH, coll, "3 7000");
        job.exchange(context, coll, (10, true), 4096);
        job.exchange(context, coll, (8, false), 2048);
        job.state(kernel, 22, 9000);
        job.stop(kernel);
        job.call(&format!("finalize {context}"));
        let after = monotonic_nanos();

        let records = job.records();
        let [
            Record::Joined(communicator),
            Record::Collective {
                operation,
                bytes: 2000,
                algorithm: Algorithm::NvlsTree,
                protocol: Protocol::Ll128,
            },
            Record::KernelStarted { at: started, gpu_nanos: 7000, .. },
            Record::TransferOpened { .. },
            Record::Sending { at: sending, .. },
            Record::Chunk(sent),
            Record::TransferClosed { sends: true, .. },
            Record::TransferOpened { .. },
            Record::Chunk(received),
            Record::TransferClosed { at: closed, sends: false, .. },
            Record::KernelStopped { at: stopped, gpu_nanos: 9000, .. },
            Record::Left(left),
        ] = &records[..]
        else {
            panic!("version {version}: {records:#?}");
        };
        assert_eq!((communicator.id, &*communicator.name), (0xfeed_face_cafe_beef, "tensor"));
        assert_eq!((communicator.nodes, communicator.ranks, left.rank), (2, 16, 9));
        assert_eq!(*operation, Operation { member: *left, function: Function::ReduceScatter, sequence: 41 });
        assert_eq!(sent.connection.route, Route { peer: 10, channel: 0, sends: true, point_to_point: false });
        assert_eq!((sent.bytes, received.bytes, received.connection.route.peer), (4096, 2048, 8));
        // Cycles become nanoseconds by a measured scale, so the ends have a margin.
        let (before, after) = (before - 1_000_000, after + 1_000_000);
        let times =
            [before, *started, *sending, sent.began, sent.ended, received.began, *closed, *stopped, after];
        assert!(times.is_sorted(), "{times:?}");
    }
}

#[test]
fn the_sends_and_receives_of_one_launch_are_one_operation_in_every_version() {
    for version in VERSIONS {
        let mut job = Job::new(version, &[]);
        let context = job.init(1, 0);
        for _ in 0..2 {
            let group = job.start(context, GROUP, 0, "");
            let send = job.start(context, P2P, group, "Send 3 10 ncclInt64");
            job.start(context, P2P, group, "Recv 2 10 Unknown");
            job.exchange(context, send, (3, true), 80);
        }
        let records = job.records();
        let messages = records.iter().filter_map(|record| match *record {
            Record::Message { operation, bytes, peer, sends } => {
                Some((operation.sequence, bytes, peer, sends))
            }
            _ => None,
        });
        let expected = [(0, 80, 3, true), (0, 10, 2, false), (1, 80, 3, true), (1, 10, 2, false)];
        assert_eq!(messages.collect::<Vec<_>>(), expected, "version {version}");
        assert_eq!(steps(&records).iter().filter(|step| step.connection.route.point_to_point).count(), 2);
    }
}

#[test]
fn under_pxn_a_neighbour_records_the_steps_as_the_origins_and_leaves_its_own_operations_alone() {
    let (mut origin, mut neighbour) = (Job::new(5, &[]), Job::new(5, &[]));
    let (foreign, own) = (origin.init(1, 0), neighbour.init(1, 1));
    let operation = origin.all_reduce(foreign, 0);
    assert_eq!(neighbour.all_reduce(own, 0), operation, "handles collide between processes");
    let mut reader = neighbour.reader();
    drain(&mut reader);

    neighbour.exchange(foreign, operation, (2, true), 4096);
    neighbour.call(&format!("finalize {foreign}"));
    let [Record::Sending { operation, .. }, Record::Chunk(step)] = drain(&mut reader)[..] else {
        panic!("{:#?}", neighbour.records())
    };
    assert_eq!([operation.member, step.connection.origin], [member(&origin.records()); 2]);
    assert_eq!(step.bytes, 4096);
}

#[test]
fn an_all_to_all_over_two_nodes_of_two_ranks_goes_partly_through_a_neighbour() {
    let mut jobs = [0, 1].map(|rank| (Job::new(6, &[]), rank));
    let contexts = jobs.each_mut().map(|(job, rank)| job.call(&format!("init 1 null 2 4 {rank}")));
    for (origin, context) in contexts.into_iter().enumerate() {
        let group = jobs[origin].0.start(context, GROUP, 0, "");
        for peer in 0..4 {
            let send = jobs[origin].0.start(context, P2P, group, &format!("Send {peer} 8 ncclInt8"));
            // It leaves by the NIC on the receiver's rail.
            if let Some(rail) = (peer as usize).checked_sub(2) {
                jobs[rail].0.exchange(context, send, (peer, true), 8);
            }
        }
    }
    for (job, rank) in jobs {
        let seen = steps(&job.records()).into_iter().map(|step| step.connection);
        let seen = seen.map(|it| (it.origin.rank, it.route.peer, it.route.point_to_point));
        assert_eq!(Vec::from_iter(seen), [(0, rank + 2, true), (1, rank + 2, true)]);
    }
}

#[test]
fn version_6_records_copy_engine_collectives_apart_from_the_others() {
    let mut job = Job::new(6, &[]);
    let context = job.init(1, 0);
    assert_ne!(job.call("mask") & CE_COLL, 0);
    for name in ["AllGather", "AlltoAll", "Gather", "Scatter", "AllReduce"] {
        job.start(context, CE_COLL, 0, &format!("{name} 10 ncclBfloat16"));
    }
    job.start(context, COLL, 0, "AllGather 0 1 ncclInt8 RING LL");

    use CopyFunction::{AllGather, AllToAll, Gather, Other, Scatter};
    let records = job.records();
    let copies = |function| Record::Copies { member: member(&records), function, bytes: 20 };
    assert_eq!(records[1..6], [AllGather, AllToAll, Gather, Scatter, Other].map(copies));
    assert_eq!(collectives(&records)[0].sequence, 0);
}

#[test]
fn a_broadcast_of_which_nccl_reports_only_the_call_leaves_nothing_to_wait_for() {
    let mut job = Job::new(6, &[]);
    let context = job.init(1, 0);
    let call = job.start(context, COLL_API, 0, "Broadcast 8 ncclInt8");
    let group = job.start(context, GROUP, 0, "");
    job.start(context, KERNEL_CH, 0, "0 1");
    job.exchange(context, 0, (1, true), 8);
    [call, group].into_iter().for_each(|handle| job.stop(handle));
    assert_eq!(job.records()[1..], []);
}

#[test]
fn a_call_is_open_until_its_group_returns() {
    let mut job = Job::new(5, &[]);
    let context = job.init(1, 0);
    let mut reader = job.reader();
    drain(&mut reader);
    for (kind, fields, expected) in [
        (COLL_API, "AllReduce 16 ncclFloat32", (Function::AllReduce, 64, false)),
        (P2P_API, "Send 3 ncclInt8", (Function::PointToPoint, 3, true)),
    ] {
        let group = job.start(context, GROUP_API, 0, "null");
        job.start(context, kind, group, fields);
        let [call @ CallState { is_open: true, .. }] = reader.calls()[..] else {
            panic!("{:?}", reader.calls())
        };
        assert_eq!((call.operation.function, call.bytes, call.sends), expected);
        job.stop(group);
        assert!(!reader.calls()[0].is_open);
    }
}

#[test]
fn a_send_offered_again_and_again_is_one_step_that_was_held() {
    let mut job = Job::new(5, &[]);
    let context = job.init(1, 0);
    let operation = job.all_reduce(context, 0);
    let transfer = job.transfer(context, operation, 1, true);
    for (number, offers) in [(0, 50), (1, 1)] {
        let step = job.step(context, transfer, number);
        (0..offers).for_each(|_| job.state(step, 20, 0));
        assert!(job.reader().connections().unwrap()[0].is_held);
        job.state(step, 9, 100);
        job.stop(step);
    }
    let records = job.records();
    assert_eq!(steps(&records).iter().map(|step| step.was_held).collect::<Vec<_>>(), [true, false]);
    assert_eq!(records.iter().filter(|record| matches!(record, Record::Sending { .. })).count(), 1);
    assert!(!job.reader().connections().unwrap()[0].is_held);
}

#[test]
fn a_receive_that_is_started_again_keeps_its_ordinal() {
    let mut job = Job::new(5, &[]);
    let context = job.init(1, 0);
    let operation = job.all_reduce(context, 0);
    let transfer = job.transfer(context, operation, 1, false);
    for number in 0..2 {
        let step = (0..20).map(|_| job.step(context, transfer, number)).last().unwrap();
        job.state(step, 10, 0);
        job.state(step, 11, 0);
    }
    let seen: Vec<_> = steps(&job.records()).iter().map(|step| (step.ordinal, step.bytes)).collect();
    assert_eq!(seen, [(0, 0), (1, 0)]);
}

#[test]
fn eight_steps_in_flight_keep_their_own_sizes() {
    let mut job = Job::new(5, &[]);
    let context = job.init(1, 0);
    let operation = job.all_reduce(context, 0);
    let transfer = job.transfer(context, operation, 1, true);
    let open: Vec<_> = (5..13).map(|number| job.step(context, transfer, number)).collect();
    open.iter().zip(100..).for_each(|(&step, bytes)| job.state(step, 9, bytes));
    let state = job.reader().connections().unwrap()[0];
    assert_eq!((state.begun, state.finished), (8, 0));

    open.into_iter().for_each(|step| job.stop(step));
    let seen: Vec<_> = steps(&job.records()).iter().map(|step| (step.ordinal, step.bytes)).collect();
    assert_eq!(seen, (0..8).zip(100..).collect::<Vec<_>>());
}

#[test]
fn children_find_their_collective_long_after_its_stop() {
    let mut job = Job::new(5, &[]);
    let context = job.init(1, 0);
    let first = job.all_reduce(context, 0);
    (1..300).for_each(|sequence| _ = job.all_reduce(context, sequence));
    job.start(context, KERNEL_CH, first, "0 1");
    let records = job.records();
    assert!(
        matches!(records.last(), Some(Record::KernelStarted { operation, .. }) if operation.sequence == 0)
    );
}

#[test]
fn replays_of_a_graph_are_numbered_although_nccl_repeats_the_number() {
    let mut job = Job::new(5, &[]);
    let context = job.init(1, 0);
    for sequence in [0, 1, 1, 1, 1, 2, 9] {
        job.all_reduce(context, sequence);
    }
    job.start(context, COLL, 0, "AllGather 0 1 ncclInt8 RING LL");
    let numbers: Vec<_> = collectives(&job.records()).iter().map(|operation| operation.sequence).collect();
    assert_eq!(numbers, [0, 1, 2, 3, 4, 5, 9, 0]);
}

#[test]
fn two_ranks_of_one_communicator_in_one_process_stay_apart() {
    let mut job = Job::new(5, &[]);
    let contexts = [job.init(1, 2), job.init(1, 3)];
    contexts.into_iter().for_each(|context| job.work(context, 0));
    job.call(&format!("finalize {}", contexts[0]));
    job.work(contexts[1], 1);

    let records = job.records();
    let seen: Vec<_> =
        steps(&records).iter().map(|step| (step.connection.origin.rank, step.ordinal)).collect();
    assert_eq!(seen, [(2, 0), (3, 0), (3, 1)]);
}

#[test]
fn thousands_of_short_lived_communicators_lose_nothing() {
    let mut job = Job::new(5, &[]);
    let lasting = job.init(1, 0);
    let (mut reader, mut records) = (job.reader(), Vec::new());
    for id in 2..2002 {
        let context = job.init(id, 0);
        job.work(context, 0);
        job.call(&format!("finalize {context}"));
        if id % 20 == 0 {
            records.extend(drain(&mut reader));
        }
    }
    job.work(lasting, 0);
    records.extend(drain(&mut reader));

    let count = |is: fn(&Record) -> bool| records.iter().filter(|record| is(record)).count();
    assert_eq!(count(|record| matches!(record, Record::Lost(_))), 0);
    assert_eq!(count(|record| matches!(record, Record::Joined(_))), 2001);
    assert_eq!(count(|record| matches!(record, Record::Left(_))), 2000);
    assert_eq!(count(|record| matches!(record, Record::Chunk(step) if step.ordinal == 0)), 2001);
    assert!(collectives(&records).iter().all(|operation| operation.sequence == 0));
}
