//! `ncclscope probe` across a real link: two network namespaces and a veth pair, which the kernel slows or breaks.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Output, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ncclscope_e2e::{Run, built, tools, until_dropped};
use serde_json::{Value, json};

const FAR: &str = "10.9.0.2";
const DEADLINE: Duration = Duration::from_secs(12);

/// A listener, whose process holds the network namespace.
struct Host {
    name: &'static str,
    listener: Child,
}

impl Host {
    fn start(name: &'static str) -> Result<Self> {
        let mut command = until_dropped("unshare".into());
        command.arg("--net").arg(built("ncclscope")?).args(["probe", "listen"]).envs(variables(name));
        let mut listener = command.stderr(Stdio::piped()).spawn()?;
        BufReader::new(listener.stderr.take().context("it is piped")?)
            .lines()
            .next()
            .context("it did not start")??;
        Ok(Self { name, listener })
    }

    fn enter(&self) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--net=/proc/{}/ns/net", self.listener.id())).envs(variables(self.name));
        command
    }

    /// Runs `ip`, `tc` or `nft` there.
    fn run(&self, line: &str) -> Result<()> {
        let (program, arguments) = line.split_once(' ').context("no arguments")?;
        self.enter().arg(tools("cluster")?.join(program)).args(arguments.split(' ')).run().map(drop)
    }

    fn drop_arriving(&self, which: &str) -> Result<()> {
        self.run("nft add table ip faults")?;
        self.run("nft add chain ip faults in { type filter hook input priority 0 ; }")?;
        self.run(&format!("nft add rule ip faults in {which} drop"))
    }

    fn probe(&self, flags: &[&str]) -> Result<Command> {
        let mut command = self.enter();
        command.arg(built("ncclscope")?).args(["probe", FAR, "--quick", "--format", "json"]).args(flags);
        Ok(command)
    }

    /// The one failure of a probe that must end by its deadline.
    fn failure(&self, flags: &[&str]) -> Result<Value> {
        let (began, deadline) = (Instant::now(), format!("{}s", DEADLINE.as_secs()));
        let Output { status, stdout, .. } = self.probe(flags)?.args(["--deadline", &deadline]).output()?;
        assert!(began.elapsed() < DEADLINE + Duration::from_secs(3), "it took {:?}", began.elapsed());
        assert_eq!(status.code(), Some(1));
        Ok(serde_json::from_slice::<Value>(&stdout)?["failures"][0].take())
    }
}

fn variables(name: &str) -> [(&str, &str); 2] {
    [("NCCLSCOPE_PROBE_SECRET", "a secret for the tests"), ("NCCLSCOPE_NODE_NAME", name)]
}

/// Two hosts, each of which sends at most so many Mbit/s.
fn joined(megabits: [u32; 2]) -> Result<[Host; 2]> {
    let hosts = [Host::start("near")?, Host::start("far")?];
    hosts[0].run(&format!("ip link add eth0 type veth peer name eth0 netns {}", hosts[1].listener.id()))?;
    for ((host, megabits), number) in hosts.iter().zip(megabits).zip(1..) {
        host.run(&format!("ip address add 10.9.0.{number}/24 dev eth0"))?;
        host.run("ip link set eth0 up")?;
        host.run(&format!("tc qdisc add dev eth0 root tbf rate {megabits}mbit burst 128k latency 100ms"))?;
    }
    Ok(hosts)
}

#[track_caller]
fn assert_says(failure: &Value, cause: &str, words: &str) {
    assert!(failure["cause"] == cause && failure["message"].as_str().unwrap().contains(words), "{failure:#}");
}

#[test]
fn a_link_that_is_slow_one_way_is_named_in_that_direction_with_its_rate() -> Result<()> {
    for (megabits, from, flags) in
        [([200, 40], "far", ["--interface", "eth0"]), ([40, 200], "near", ["--streams", "2"])]
    {
        let [near, _far] = &joined(megabits)?;
        let findings = near.probe(&flags)?.json()?["findings"].take();
        let [finding] = &findings.as_array().context("a list")?[..] else { panic!("{findings:#}") };
        assert_eq!([&finding["kind"], &finding["from"]["node"]], ["SlowLink", from]);
        assert!((30e6..=44e6).contains(&finding["bitsPerSecond"].as_f64().unwrap()), "{finding:#}");
    }
    Ok(())
}

#[test]
fn a_black_hole_for_large_packets_is_named_with_its_size_and_direction() -> Result<()> {
    for (hole, words) in [(1, "large packets to far are lost"), (0, "large packets from far are lost")] {
        let hosts = joined([100, 100])?;
        hosts[hole].drop_arriving("meta length > 1000")?;
        let failure = hosts[0].failure(&["--max-size", "64K"])?;
        assert_says(
            &failure,
            "LargePacketsLost",
            &format!("near to far, at 4 KiB: small packets pass, but {words}"),
        );
        assert_eq!(json!([failure["bytes"], failure["backward"]]), json!([4096, hole == 0]));
    }
    Ok(())
}

#[test]
fn a_filtered_port_is_told_from_a_closed_one() -> Result<()> {
    let [near, far] = &joined([100, 100])?;
    far.drop_arriving("tcp dport 29617")?;
    assert_says(&near.failure(&[])?, "Filtered", "near to 10.9.0.2: 10.9.0.2:29617 did not answer");
    far.run("nft flush chain ip faults in")?;
    far.run("nft add rule ip faults in tcp dport 29617 reject with tcp reset")?;
    assert_says(&near.failure(&[])?, "Refused", "refused the connection");
    Ok(())
}

#[test]
fn a_peer_that_vanishes_is_told_from_one_that_freezes() -> Result<()> {
    let [near, far] = &joined([100, 100])?;
    // All is lost once the sweep has sent 2 MB, which is during the first stream.
    far.drop_arriving("quota over 2 mbytes")?;
    assert_says(
        &near.failure(&["--max-size", "64"])?,
        "Stalled",
        "far stopped answering, even to small packets",
    );

    let [near, far] = &joined([100, 100])?;
    let failure = thread::scope(|scope| {
        let probing = scope.spawn(|| near.failure(&["--max-size", "64", "--stream-for", "3s"]));
        let received = || -> Option<u64> {
            let devices = std::fs::read_to_string(format!("/proc/{}/net/dev", far.listener.id())).ok()?;
            devices.split_once("eth0:")?.1.split_whitespace().next()?.parse().ok()
        };
        while received() < Some(2 << 20) && !probing.is_finished() {
            thread::sleep(Duration::from_millis(10));
        }
        ncclscope_e2e::signal(&far.listener, "STOP")?;
        probing.join().unwrap()
    })?;
    assert_says(&failure, "Dropped", "far stopped answering, though its host is up");
    Ok(())
}
