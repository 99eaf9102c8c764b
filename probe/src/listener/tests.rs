use jiff::Timestamp;
use ncclscope_model::Place;
use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::fuzz::{damaged, seeded};
use crate::protocol::prove;
use crate::sweep::RoundTrip;
use crate::{Measurement, Plan, Point, Rules, Secret, Transport, Trial, judge};

fn ends() -> [Channel; 2] {
    let (one, other) = Socket::pair(Domain::UNIX, Type::STREAM, None).unwrap();
    [one, other].map(|socket| Channel::new(socket, Deadline::new(Duration::from_secs(60))).unwrap())
}

fn frame(json: &str) -> Vec<u8> {
    [&(json.len() as u32).to_be_bytes(), json.as_bytes()].concat()
}

/// No call here has an address in it, so none can make the listener dial.
#[test]
fn no_damaged_call_crashes_a_listener_or_holds_it_once_the_caller_has_gone() {
    let prober = Prober { secret: Secret::generate(), interface: None, worker: Vec::new() };
    let listener = Listener::bind(prober, Some(Ipv4Addr::LOCALHOST.into()), 0).unwrap();
    let (start, lasting) = (7, Duration::from_millis(1));
    let requests = [
        Request::Describe,
        Request::Introduce(Transport::Nccl),
        Request::RoundTrip { exchange: RoundTrip::one_way(3, true), start },
        Request::RoundTrip { exchange: RoundTrip { out: 0, back: 0, trips: u32::MAX }, start },
        Request::Receive { lasting, start },
        Request::Send { start },
        Request::WasSenderBusy { start },
        Request::Nccl(nccl::WorkerTask::Open { gpu: 0, buffer_bytes: 1 }),
    ];
    let calls = requests.map(|request| json!(Hello { within: Duration::from_secs(5), request }).to_string());
    proptest!(seeded(400), |(call in damaged(calls.into()), rest: Vec<u8>)| {
        let [ours, theirs] = ends();
        let ended = thread::scope(|scope| {
            let attending = scope.spawn(|| listener.attend(theirs, &AtomicBool::default()));
            prove(&ours, &listener.prober.secret).unwrap();
            ours.write_all(&[frame(&call), rest].concat()).unwrap();
            ours.socket.shutdown(Shutdown::Write).unwrap();
            let _ = ours.read_all(&mut [0; 4096]);
            drop(ours);
            attending.join().unwrap()
        });
        prop_assert!(matches!(ended, Err(ChannelError::Closed | ChannelError::Garbled | ChannelError::OutOfTime)), "{ended:?}");
    });
}

#[test]
fn idle_connections_keep_no_caller_out_and_close_none_that_has_proved_the_secret() {
    let prober = Prober { secret: Secret::generate(), interface: None, worker: Vec::new() };
    let listener = Arc::new(Listener::bind(prober, Some(Ipv4Addr::LOCALHOST.into()), 0).unwrap());
    let stop = Arc::<AtomicBool>::default();
    let (theirs, their_stop) = (listener.clone(), stop.clone());
    let serving = thread::spawn(move || theirs.serve(Duration::from_secs(60), their_stop));
    let connect = || {
        let stream = std::net::TcpStream::connect((Ipv4Addr::LOCALHOST, listener.port())).unwrap();
        Channel::new(stream.into(), Deadline::new(Duration::from_secs(60))).unwrap()
    };
    let is_answered = |channel: &Channel| {
        let call = Hello { within: Duration::from_secs(60), request: Request::WasSenderBusy { start: 0 } };
        channel.send(&call).and_then(|()| channel.receive::<Result<bool, Failure>>()).is_ok()
    };
    let caller = || {
        let channel = connect();
        assert!(prove(&channel, &listener.prober.secret).is_ok() && is_answered(&channel));
        channel
    };
    let early = caller();
    let _idle: Vec<_> = (0..MAX_CALLERS + 8).map(|_| connect()).collect();
    assert!(is_answered(&caller()) && is_answered(&early));
    stop.store(true, Relaxed);
    serving.join().unwrap();
}

#[test]
fn a_damaged_plan_is_refused_or_has_sizes_in_order() {
    let plans =
        [Plan::full(Transport::Tcp), Plan::quick(Transport::Nccl)].map(|plan| json!(plan).to_string());
    proptest!(seeded(400), |(text in damaged(plans.into()))| {
        if let Some(plan) = serde_json::from_str::<Plan>(&text).ok().filter(|plan| plan.check().is_ok()) {
            prop_assert!(plan.sizes().is_sorted_by(|one, next| one < next) && plan.sizes()[0] > 0);
        }
    });
}

#[test]
fn a_damaged_reply_is_refused_or_can_be_judged_and_shown() {
    let found = Measurement { points: vec![Point::new(1, 2e-5)], ..Measurement::default() };
    let failure = Failure { bytes: Some(4096), ..Failure::new(Cause::Stalled, "nothing moved") };
    let replies = [Ok(found), Err(failure)].map(|reply| json!(reply).to_string());
    let [near, far] = ["a", "b"].map(|node| Place { node: node.into(), ..Place::default() });
    proptest!(seeded(400), |(text in damaged(replies.into()))| {
        let [ours, theirs] = ends();
        theirs.write_all(&frame(&text)).unwrap();
        match ours.receive() {
            Ok(reply) => {
                let trials = Trial::of_pair(&near, &far, &reply, Timestamp::UNIX_EPOCH);
                let findings = judge(&trials, &Rules::default()).findings;
                prop_assert!(findings.iter().all(|finding| !finding.message.contains(char::is_control)));
            }
            Err(fault) => prop_assert!(matches!(fault, ChannelError::Garbled), "{fault:?}"),
        }
    });
}
