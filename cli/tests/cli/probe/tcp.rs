use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use ncclscope_probe::{Cause, Measurement, Order, Plan, Transport, describe, measure};
use rustix::process::Signal;

use super::*;
use crate::{assert_says, ends_with};

/// Passes connections on to a listener. `meddle` gets each piece and whether it is on its way back, and says whether
/// to pass it on.
fn through(listener: SocketAddr, meddle: fn(&mut [u8], bool) -> bool) -> SocketAddr {
    let front = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = front.local_addr().unwrap();
    let pass = move |mut from: TcpStream, mut to: TcpStream, backward| {
        let mut buffer = vec![0; 1 << 16];
        to.set_nodelay(true).unwrap();
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            if !meddle(&mut buffer[..count], backward) || to.write_all(&buffer[..count]).is_err() {
                break;
            }
        }
        let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
    };
    thread::spawn(move || {
        for caller in front.incoming().flatten() {
            let Ok(callee) = TcpStream::connect(listener) else { return };
            let (caller_too, callee_too) = (caller.try_clone().unwrap(), callee.try_clone().unwrap());
            thread::spawn(move || pass(caller, callee, false));
            thread::spawn(move || pass(callee_too, caller_too, true));
        }
    });
    address
}

#[test]
fn what_the_listener_says_to_run_measures_and_says_that_both_ends_are_one_host() {
    let listening = Listening::start(|command| command.env_remove(SECRET_VARIABLE));
    let (_, secret) = listening.advice.split_whitespace().next().unwrap().split_once('=').unwrap();
    let output =
        against(listening.address, &[]).env(SECRET_VARIABLE, format!("{secret}\r\n")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_says(&String::from_utf8_lossy(&output.stderr), "Both ends are on the same host");
    let table = String::from_utf8_lossy(&output.stdout);
    ["(lo), over TCP", " 1 B ", "latency", "bit/s"].iter().for_each(|words| assert_says(&table, words));
    // However fast it is, loopback is not up to what is expected of a link.
    ends_with(1, against(listening.address, &["--expect", "1k"]).env(SECRET_VARIABLE, secret));
}

#[test]
fn json_page_and_netpipes_columns_hold_every_size_and_names_stay_text() {
    let listening = Listening::start(|command| command.env(NODE_VARIABLE, "</script><b>\x1b[2J"));
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).to_string_lossy().into_owned();
    let flags = ["--max-size", "5K", "--streams", "3", "--report", &path("curves.html")];
    let results = json(&mut against(listening.address, &flags));
    let found: Measurement = serde_json::from_value(results["measurements"][0].clone()).unwrap();
    assert_eq!(found.points.iter().map(|point| point.bytes).collect::<Vec<_>>(), [1, 64, 4096, 5120]);
    assert!(found.same_host && found.forward_bits_per_second.min(found.backward_bits_per_second) > 0);
    assert_eq!(results["measurements"][0]["far"]["name"], "</script><b> [2J");
    let page = fs::read_to_string(path("curves.html")).unwrap();
    assert!(page.contains("[5120,") && !page.contains("<b>"));

    for (format, columns) in [("netpipe", 5), ("netpipe3", 3)] {
        let text = printed(&mut against(listening.address, &["--max-size", "4K", "--format", format]));
        assert_eq!(
            text.lines().map(|line| line.split_whitespace().count()).collect::<Vec<_>>(),
            [columns; 3]
        );
        fs::write(path("np.out"), text).unwrap();
        assert_says(&printed(&mut probe(&["import", &path("np.out")])), "NetPIPE up to about 4 KiB");
    }
}

#[test]
fn a_measurement_of_the_first_version_can_still_be_read() {
    let results: Value = serde_json::from_str(include_str!("../samples/probe-v1.json")).unwrap();
    let found: Measurement = serde_json::from_value(results["measurements"][0].clone()).unwrap();
    assert_eq!(serde_json::to_value(&found).unwrap()["far"], results["measurements"][0]["far"]);
    assert_eq!((found.version, found.backward_bits_per_second, found.points.len()), (1, 956_000_000, 2));
}

#[test]
fn a_listener_serves_only_its_own_probe_and_only_for_its_time() {
    let mut listening = Listening::start(|command| command);
    let said = ends_with(1, against(listening.address, &[]).env(SECRET_VARIABLE, "the secret of another"));
    assert_says(&said, "serves another probe");
    assert!(!listening.advice.contains(SECRET));

    let mut stranger = TcpStream::connect(listening.address).unwrap();
    stranger.write_all(&[b'x'; 48]).unwrap();
    let mut heard = Vec::new();
    stranger.read_to_end(&mut heard).unwrap();
    assert_eq!(heard[34..], [0; 32], "after the greeting it gets only a refusal");

    let _idle = TcpStream::connect(listening.address).unwrap();
    printed(&mut against(listening.address, &[]));
    listening.process.signal(Signal::TERM);
    assert_eq!(listening.process.status(), Some(0));
    assert_eq!(Listening::start(|command| command.args(["--for", "200ms"])).process.status(), Some(0));
}

#[test]
fn a_port_with_no_listener_or_another_program_is_named_as_such() {
    let other = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = other.local_addr().unwrap();
    assert_says(&ends_with(1, &mut against(address, &["--deadline", "4s"])), "says nothing");
    // A connection's own end holds a port on which nothing listens.
    let holder = TcpStream::connect(address).unwrap();
    assert_says(&ends_with(1, &mut against(holder.local_addr().unwrap(), &[])), "refused the connection");
}

#[test]
fn a_dropped_peer_and_changed_bytes_are_named_with_the_pair_the_size_and_the_direction() {
    let listening = Listening::start(|command| command.env(NODE_VARIABLE, "far"));
    let said = |meddle| {
        let mut command = against(through(listening.address, meddle), &["--max-size", "4K"]);
        ends_with(1, command.env(NODE_VARIABLE, "near"))
    };
    fn flip(bytes: &mut [u8], is_meant: bool) -> bool {
        if is_meant && bytes.len() > 2000 {
            bytes[1000] ^= 1;
        }
        true
    }
    assert_says(&said(|bytes, _| bytes.len() < 2000), "near to far, at 4 KiB: far dropped the connection");
    assert_says(
        &said(|bytes, backward| flip(bytes, !backward)),
        "at 4 KiB: the bytes to far arrived changed",
    );
    assert_says(&said(flip), "at 4 KiB: the bytes from far arrived changed");
}

#[test]
fn a_listener_measures_against_another_when_asked_from_afar() {
    let [one, other] =
        ["one", "other"].map(|name| Listening::start(|command| command.env(NODE_VARIABLE, name)));
    let plan = Plan { stream_for: Duration::from_millis(100), ..Plan::quick(Transport::Tcp) };
    let order = Order { peer: other.address, plan };
    let found = block_on(measure(one.address, &secret(), &order)).unwrap();
    assert_eq!((&*found.near.name, &*found.far.name, found.same_host), ("one", "other", false));
    assert_eq!(block_on(describe(other.address, &secret(), Duration::from_secs(30))).unwrap().name, "other");

    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let holder = TcpStream::connect(server.local_addr().unwrap()).unwrap();
    let nobody = holder.local_addr().unwrap();
    let cause = |listener, order| block_on(measure(listener, &secret(), &order)).unwrap_err().cause;
    assert_eq!(cause(one.address, Order { peer: nobody, ..order.clone() }), Cause::Refused);
    assert_eq!(cause(nobody, order), Cause::Unreachable);
}

#[test]
fn flags_that_cannot_work_are_refused_with_the_fix() {
    let listening = Listening::start(|command| command);
    for (flags, words) in [
        (&["--gpu", "1"][..], "only with --transport nccl"),
        (&["--streams", "0"], "1 to 64 streams"),
        (&["--max-size", "2G"], "from 1 B to 1 GiB"),
        (&["--min-size", "2K", "--max-size", "1K"], "is above the last"),
        (&["--deadline", "150ms"], "leaves no time"),
        (&["--interface", "nothing0"], "no interface nothing0"),
        (&["--report", "curves.png"], "ends in .json"),
    ] {
        assert_says(&ends_with(1, &mut against(listening.address, flags)), words);
    }
    assert_says(&ends_with(1, against(listening.address, &[]).env_remove(SECRET_VARIABLE)), "is not set");
    assert_says(
        &ends_with(1, against(listening.address, &[]).env(SECRET_VARIABLE, "short")),
        "16 characters",
    );
}
