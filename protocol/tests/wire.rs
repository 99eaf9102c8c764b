//! Requests and replies as bytes. An agent runs in a tenant's pod, so what it sends may be anything.

use ncclscope_protocol::observation::*;
use ncclscope_protocol::{DecodeError, Function, MAX_REPLY_BYTES, MAX_REQUEST_BYTES, Reply, Request};

fn reply() -> Reply {
    let (id, member) = (LocalRank(1), Member { communicator: CommId(7), rank: 2 });
    let connection =
        Connection { communicator: CommId(7), from: 2, to: 3, channel: 0, point_to_point: false };
    let nics = vec![Nic { name: "mlx5_0".into(), negotiated_gigabits: Some(3), ..Nic::default() }];
    let rank = Rank {
        id,
        pid: 40,
        node: "node2".into(),
        job_rank: Some(2),
        has_exited: false,
        memberships: vec![Membership { member, ranks: 4, has_left: false, has_proxy_stopped: false }],
        hardware: Hardware { uses_rdma: true, nics, ..Hardware::default() },
        exit_status: None,
        exit_signal: None,
        ended_at: None,
        setup: String::new(),
    };
    let chunk = Chunk { ordinal: 1, bytes: 4096, began: 10, ended: 20 };
    let (function, rate_samples) = (Function::AllReduce, vec![RateSample::default()]);
    let ends = vec![End { connection, sends: true, begun: 2, finished: 1, is_held: false, quiet_since: 20 }];
    let (last_active, entered) = (Some(20), vec![(member, function, 5)]);
    Reply {
        roster: Some(vec![rank]),
        nics: vec![NicStatus { name: "mlx5_0".into(), ..NicStatus::default() }],
        chunks: vec![Chunks { carrier: id, connection, sends: true, chunks: vec![chunk; 2] }],
        outflows: vec![Outflow {
            carrier: id,
            peer: member,
            origin: 2,
            bytes: 8192,
            rate_samples,
            lines: None,
        }],
        waits: vec![Wait {
            member,
            function,
            sequence: 5,
            bytes: 8,
            since: 20,
            peers: vec![3],
            is_on_host: false,
        }],
        progress: Some(vec![Progress {
            rank: id,
            last_active,
            entered,
            ends,
            sees_kernels: true,
            stopped_since: None,
            last_io: None,
        }]),
        ..Reply::default()
    }
}

fn rank(reply: &mut Reply) -> &mut Rank {
    &mut reply.roster.as_mut().unwrap()[0]
}

#[test]
fn fields_that_a_later_release_adds_are_passed_over() {
    // A message is a CBOR array, whose first byte holds its length while that is under 24.
    let with_more = |message: &[u8]| {
        let unused = 22 - usize::from(message[0] & 0x1f);
        [&[0x80 + 23], &message[1..], &vec![0xf6; unused], b"\x63new"].concat()
    };
    let request = Request { slice: Some((1, 2)), wants_usage: true, ..Request::default() };
    assert_eq!(Reply::decode(&with_more(&reply().encode())).unwrap(), reply());
    assert_eq!(Request::decode(&with_more(&request.encode())).unwrap(), request);
}

#[test]
fn an_older_agents_hardware_is_read_without_its_lifetime_counters() {
    let older = b"\x84\xf5\xf6\xf6\x81\x86\x61a\xf6\xf5\x18\xc8\x03\x04";
    let nics = vec![Nic { name: "a".into(), model: None, negotiated_gigabits: Some(200) }];
    let expected = Hardware { uses_rdma: true, nics, ..Hardware::default() };
    assert_eq!(minicbor::decode::<Hardware>(older).unwrap(), expected);
}

#[test]
fn chunks_of_any_size_and_order_come_back_the_same() {
    let (numbers, times) = ([0, u32::MAX, 1, 1 << 31], [1 << 60, -(1 << 60), 0, -1]);
    let chunk = |i: usize| Chunk {
        ordinal: numbers[i % 4],
        bytes: numbers[i / 4 % 4],
        began: times[i / 16 % 4],
        ended: times[i / 64],
    };
    let mut reply = reply();
    reply.chunks[0].chunks = (0..256).map(chunk).collect();
    assert_eq!(Reply::decode(&reply.encode()).unwrap(), reply);
    assert_eq!(Reply::decode(&Reply::default().encode()).unwrap(), Reply::default());
}

#[test]
fn implausible_replies_are_refused() {
    type Damage = fn(&mut Reply);
    let cases: [(&str, Damage); 12] = [
        ("time", |reply| reply.asked_at = i64::MIN),
        ("time", |reply| reply.chunks[0].chunks[1].ended = i64::MAX),
        ("time", |reply| reply.waits[0].since = i64::MAX),
        ("time", |reply| reply.progress.as_mut().unwrap()[0].last_active = Some(i64::MIN)),
        ("time", |reply| reply.progress.as_mut().unwrap()[0].ends[0].quiet_since = i64::MAX),
        ("ranks", |reply| reply.roster = Some(vec![rank(reply).clone(); 1025])),
        ("NICs", |reply| rank(reply).hardware.nics = vec![Nic::default(); 33]),
        ("NICs", |reply| reply.nics = vec![NicStatus::default(); 65]),
        ("name", |reply| reply.nics[0].name = "two\nlines".into()),
        ("name", |reply| rank(reply).node = "n".repeat(1025)),
        ("name", |reply| rank(reply).hardware.gpu = Some("two\nlines".into())),
        ("name", |reply| rank(reply).hardware.nics[0].name = "\x1b[2J".into()),
    ];
    for (index, (what, damage)) in cases.into_iter().enumerate() {
        let mut reply = reply();
        damage(&mut reply);
        let outcome = Reply::decode(&reply.encode());
        assert!(matches!(outcome, Err(DecodeError::Implausible(why)) if why.contains(what)), "case {index}");
    }
    let request = Request { slice: Some((0, i64::MAX)), ..Request::default() };
    assert!(matches!(Request::decode(&request.encode()), Err(DecodeError::Implausible(_))));
}

#[test]
fn millions_of_nics_are_refused_before_any_is_built() {
    // One rank, whose hardware has 2²¹ NICs. They are empty, so building one would fail as malformed.
    let start = b"\x8b\x82\0\0\x82\0\0\0\0\x81\x87\0\0\x60\xf6\xf4\x80\x84\xf4\xf6\xf6\x9a\0\x20\0\0";
    let bytes = [&start[..], &vec![0x80; 1 << 21]].concat();
    assert!(matches!(Reply::decode(&bytes), Err(DecodeError::Implausible(_))));
}

#[test]
fn messages_that_are_too_large_or_cut_short_are_refused() {
    assert!(matches!(Reply::decode(&vec![0; MAX_REPLY_BYTES + 1]), Err(DecodeError::TooLarge(..))));
    assert!(matches!(Request::decode(&[0; MAX_REQUEST_BYTES + 1]), Err(DecodeError::TooLarge(..))));
    let whole = reply().encode();
    for length in 0..whole.len() {
        assert!(matches!(Reply::decode(&whole[..length]), Err(DecodeError::Malformed(_))), "{length} bytes");
    }
}

#[test]
fn reply_with_any_one_byte_changed_is_refused_or_read_as_a_sound_one() {
    let whole = reply().encode();
    for (index, byte) in (0..whole.len()).flat_map(|index| (0..=255).map(move |byte| (index, byte))) {
        let mut bytes = whole.to_vec();
        bytes[index] = byte;
        if let Ok(reply) = Reply::decode(&bytes) {
            assert_eq!(Reply::decode(&reply.encode()).unwrap(), reply);
        }
    }
}
