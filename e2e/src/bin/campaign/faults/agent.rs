//! What can become of one rank's agent.

use anyhow::{Result, ensure};
use ncclscope_e2e::{metrics_token, wait_for};
use serde_json::Value;

use crate::rig::Rig;

/// One whose agent is this release's, even after an upgrade.
const RANK: usize = 2;

fn sidecar(rig: &Rig) -> Result<Value> {
    Ok(rig.job.pod(RANK)?["status"]["initContainerStatuses"][1].take())
}

pub(super) fn kill(rig: &Rig) -> Result<String> {
    let restarts = sidecar(rig)?["restartCount"].take();
    let mut killed = String::new();
    for _ in 0..3 {
        let script = format!(r#"[ "$agent" ]; [ "$agent" != "{killed}" ]; kill -KILL $agent; printf $agent"#);
        killed = wait_for("another agent", || rig.job.shell(RANK, &script))?;
    }
    let pod = rig.job.pod(RANK)?;
    // The agent of an earlier release has no token.
    let token = metrics_token(&pod).unwrap_or_default();
    let scrape = format!("wget -qO /dev/null 'http://127.0.0.1:61000/metrics?token={token}'");
    wait_for("it to answer", || rig.job.shell(RANK, &scrape))?;
    ensure!(sidecar(rig)?["restartCount"] == restarts, "its container restarted");
    Ok("No container restarts".into())
}

pub(super) fn kill_container(rig: &Rig) -> Result<String> {
    let killed = sidecar(rig)?;
    rig.cluster.kill_container(&format!("node{RANK}"), &killed)?;
    wait_for("the kubelet to start it again", || {
        let now = sidecar(rig)?;
        ensure!(
            now["containerID"] != killed["containerID"] && now["state"]["running"].is_object(),
            "{now:#}"
        );
        Ok("The kubelet restarts it, and not the trainer".into())
    })
}

pub(super) fn garbage(rig: &Rig) -> Result<String> {
    let answers = [
        "head -c 1000 /dev/urandom",
        r"printf 'HTTP/1.1 200 OK\r\ncontent-length: 4194304\r\n\r\n'; head -c 4194304 /dev/urandom",
        r"printf 'HTTP/1.1 200 OK\r\ncontent-length: 1000000000000\r\n\r\n'",
        r"printf 'HTTP/1.1 401 No\r\nwww-authenticate: Basic\r\ncontent-length: 0\r\n\r\n'",
    ];
    answer_in_its_place(rig, answers)
}

pub(super) fn endless(rig: &Rig) -> Result<String> {
    let answers = [
        r"printf 'HTTP/1.1 200 OK\r\nx: '; tr '\0' x </dev/zero",
        r"printf 'HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n'; yes $'1\r\nx\r'",
        r"printf 'HTTP/1.1 200 OK\r\ncontent-length: 4194304\r\n\r\n'; while printf x; do sleep 0.1; done",
        r"printf 'HTTP/1.1 200 OK\r\ncontent-length: 100000\r\n\r\n'; yes",
    ];
    answer_in_its_place(rig, answers)
}

/// Gives each connection the next of these answers, until all have been given.
fn answer_in_its_place(rig: &Rig, answers: [&str; 4]) -> Result<String> {
    let cases: String =
        answers.iter().enumerate().map(|(turn, answer)| format!("{turn}) {answer} ;;\n")).collect();
    let take_over = format!(
        "cat >/laps/answer <<'END'
echo >>/laps/calls; case $(($(wc -l </laps/calls) % 4)) in\n{cases}esac; timeout 0.2 cat >/dev/null
END
kill -STOP $supervisor; kill -KILL $agent; : >/laps/calls
until ! netstat -ltn | grep -q :61000; do sleep 0.1; done
nc -ll -p 61000 -e sh /laps/answer </dev/null >/dev/null 2>&1 & echo $!"
    );
    let impostor = rig.job.shell(RANK, &take_over)?;
    let seen = rig.admits_to("AgentUnreachable")?;
    wait_for("each answer to be given", || rig.job.shell(RANK, "[ $(wc -l </laps/calls) -gt 4 ]"))?;
    rig.job.shell(RANK, &format!("kill {}; kill -CONT $supervisor", impostor.trim())).map(|_| seen)
}

pub(super) fn freeze(rig: &Rig) -> Result<String> {
    rig.job.shell(RANK, "kill -STOP $agent")?;
    let seen = rig.admits_to("AgentUnreachable")?;
    rig.job.shell(RANK, "kill -CONT $agent").map(|_| seen)
}
