//! What travels and what is kept. The samples are version 1, with every field set to a made-up value. Agents
//! outlive their operator and people keep reports, so never edit a sample: add another.

use ncclscope_model::observation::{Keep, Nic, Rank, Step};
use ncclscope_model::{DecodeError, Function, MAX_REPLY_BYTES, MAX_REQUEST_BYTES, Reply, Request};
use ncclscope_report::Report;
use serde_json::Value;

pub(crate) const REQUEST: &[u8] = include_bytes!("samples/request-v1.cbor");
const REPLY: &[u8] = include_bytes!("samples/reply-v1.cbor");
const REPORT: &str = include_str!("samples/report-v1.json");

fn reply() -> Reply {
    Reply::decode(REPLY).unwrap()
}

fn rank(reply: &mut Reply) -> &mut Rank {
    &mut reply.roster.as_mut().unwrap()[0]
}

#[test]
fn version_1_request_is_read_and_written_as_it_was() {
    let request = Request::decode(REQUEST).unwrap();
    assert_eq!((request.after.instance, request.after.round), (7, 40));
    assert_eq!(request.keep, Some(Keep { from: 6_000_000_000, steps: 4096 }));
    assert_eq!(request.slice, Some((4_350_000_000, 4_850_000_000)));
    assert_eq!((request.most_links, request.watched[0].rank, request.wants_progress), (16, 3, true));
    assert_eq!(request.encode(), REQUEST);
}

#[test]
fn version_1_reply_is_read_as_it_was_meant() {
    let mut reply = reply();
    assert_eq!(Reply::decode(&reply.encode()).unwrap(), reply);
    assert_eq!((reply.after.round, reply.cursor.round), (40, 41));
    assert_eq!((reply.asked_at, reply.answered_at), (5_000_000_000, 5_000_020_000));

    let Rank { id, pid, node, job_rank, hardware, .. } = rank(&mut reply).clone();
    assert_eq!((id.0, pid, node.as_str(), job_rank), (1, 4242, "node2", Some(10)));
    assert_eq!(hardware.gpu.as_deref(), Some("0000:1b:00.0"));
    let nic = &hardware.nics[0];
    assert_eq!((nic.negotiated_gigabits, nic.times_down, nic.errors), (Some(400), Some(2), Some(9)));

    let run = &reply.steps[0];
    assert_eq!((run.connection.from, run.connection.to, run.connection.channel, run.sends), (2, 3, 1, true));
    let first = Step { ordinal: 100, bytes: 524_288, began: 4_900_000_000, ended: 4_902_000_000 };
    let second = Step { ordinal: 101, bytes: 262_144, began: 4_902_000_000, ended: 4_903_000_000 };
    assert_eq!(run.steps, [first, second]);

    let (outflow, pace) = (&reply.outflows[0], reply.outflows[0].paces[0]);
    assert_eq!((outflow.peer.rank, outflow.origin, outflow.bytes), (3, 2, 786_432));
    assert_eq!((pace.age_millis, pace.weight), (120, 3));
    assert_eq!((pace.rate, pace.nic_at_least, pace.nic_at_most), (390_000, 391_000, 398_000));
    assert_eq!(reply.inflows[0].crowded_rate, 200_000);
    assert_eq!((reply.activity[0].outside_nccl_micros, reply.activity[0].period_micros), (180_000, 450_000));

    let wait = &reply.waits[0];
    assert_eq!((wait.function, wait.sequence, wait.bytes), (Function::SendRecv, 77, 1 << 20));
    let progress = &reply.progress.unwrap()[0];
    assert_eq!(progress.entered, [(wait.member, Function::AllReduce, 76)]);
    assert_eq!((progress.ends[0].begun, progress.ends[0].finished), (102, 101));
}

#[test]
fn version_1_report_keeps_every_field() {
    fn assert_holds(written: &Value, kept: &Value) {
        match kept {
            Value::Object(fields) => {
                fields.iter().for_each(|(name, value)| assert_holds(written.get(name).expect(name), value));
            }
            Value::Array(items) => {
                items.iter().enumerate().for_each(|(i, item)| assert_holds(&written[i], item))
            }
            value => assert_eq!(written, value),
        }
    }
    let written = serde_json::from_str::<Report>(REPORT).unwrap().to_json();
    assert_holds(&serde_json::from_str(&written).unwrap(), &serde_json::from_str(REPORT).unwrap());
}

#[test]
fn fields_that_a_later_release_adds_are_passed_over() {
    // A message is a CBOR array, whose first byte holds its length while that is under 24.
    let with_more = |message: &[u8]| {
        let unused = 22 - usize::from(message[0] & 0x1f);
        [&[0x80 + 23], &message[1..], &vec![0xf6; unused], b"\x63new"].concat()
    };
    assert_eq!(Reply::decode(&with_more(REPLY)).unwrap(), reply());
    assert_eq!(Request::decode(&with_more(REQUEST)).unwrap(), Request::decode(REQUEST).unwrap());
}

#[test]
fn steps_of_any_size_and_order_come_back_the_same() {
    let (numbers, times) = ([0, u32::MAX, 1, 1 << 31], [1 << 60, -(1 << 60), 0, -1]);
    let step = |i: usize| Step {
        ordinal: numbers[i % 4],
        bytes: numbers[i / 4 % 4],
        began: times[i / 16 % 4],
        ended: times[i / 64],
    };
    let mut reply = reply();
    reply.steps[0].steps = (0..256).map(step).collect();
    assert_eq!(Reply::decode(&reply.encode()).unwrap(), reply);
    assert_eq!(Reply::decode(&Reply::default().encode()).unwrap(), Reply::default());
}

#[test]
fn implausible_replies_are_refused() {
    type Damage = fn(&mut Reply);
    let cases: [(&str, Damage); 10] = [
        ("time", |reply| reply.asked_at = i64::MIN),
        ("time", |reply| reply.steps[0].steps[1].ended = i64::MAX),
        ("time", |reply| reply.waits[0].since = i64::MAX),
        ("time", |reply| reply.progress.as_mut().unwrap()[0].last_active = Some(i64::MIN)),
        ("time", |reply| reply.progress.as_mut().unwrap()[0].ends[0].quiet_since = i64::MAX),
        ("ranks", |reply| reply.roster = Some(vec![rank(reply).clone(); 1025])),
        ("NICs", |reply| rank(reply).hardware.nics = vec![Nic::default(); 33]),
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
    for length in 0..REPLY.len() {
        assert!(matches!(Reply::decode(&REPLY[..length]), Err(DecodeError::Malformed(_))), "{length} bytes");
    }
}

#[test]
fn reply_with_any_one_byte_changed_is_refused_or_read_as_a_sound_one() {
    for (index, byte) in (0..REPLY.len()).flat_map(|index| (0..=255).map(move |byte| (index, byte))) {
        let mut bytes = REPLY.to_vec();
        bytes[index] = byte;
        if let Ok(reply) = Reply::decode(&bytes) {
            assert_eq!(Reply::decode(&reply.encode()).unwrap(), reply);
        }
    }
}
