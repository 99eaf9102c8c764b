//! A profile's status, as pods come and go.

use std::io::Write;

use anyhow::Result;
use ncclscope_e2e::Run;
use serde_json::{Value, json};

use crate::installation::shared;
use crate::job::Agent;
use crate::tenant::{Tenant, condition, gaps, gpu_pod, worker};

#[test]
fn a_job_is_followed_from_pending_to_finished_and_then_forgotten() -> Result<()> {
    let tenant = Tenant::with_profile(shared(), "phases", json!({}))?;
    let phase = |phase: &str| tenant.status_when(phase, |status| status["jobs"][0]["phase"] == phase);
    tenant.create(&worker("llama", "a"), &[])?;
    assert_eq!(gaps(&phase("Pending")?), ["Starting a"]);

    let _agent = tenant.run_pod(&worker("llama", "b"))?;
    let status = phase("Running")?;
    assert_eq!(json!([status["pods"]["injected"], status["totals"]["jobs"]]), json!([2, 1]));
    assert_eq!(condition(&status, "Degraded")["status"], "Unknown");

    tenant.delete("pod/a")?;
    tenant.set_status("pod/b", json!({"phase": "Succeeded"}))?;
    let job = &phase("Finished")?["jobs"][0];
    assert_eq!(json!([job["kind"], job["name"], job["uid"]]), json!(["Job", "llama", "1234"]));
    tenant.provisioned("configmaps", 1)?;

    assert_eq!(tenant.apply_profile(json!({"keepFinishedJobs": "0s"}))?["jobs"], Value::Null);
    tenant.provisioned("configmaps", 0).map(drop)
}

#[test]
fn silent_garbled_and_outdated_agents_are_named_and_do_not_hide_a_good_one() -> Result<()> {
    let tenant = Tenant::with_profile(shared(), "agents", json!({}))?;
    let _silent = tenant.run_pod(&worker("llama", "silent"))?;
    for (pod, status) in [("garbled", "200 OK"), ("old", "404 Not Found")] {
        let listener = tenant.run_pod(&worker("llama", pod))?;
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let _ = std::io::Read::read(&mut stream, &mut [0; 4096]);
                let _ = write!(stream, "HTTP/1.1 {status}\r\ncontent-length: 8\r\n\r\nnonsense");
            }
        });
    }
    let _good = Agent::start(&tenant, &worker("llama", "good"))?;

    let expected = ["AgentOutdated old", "AgentUnreachable garbled", "NcclNotStarted good"];
    let status = tenant.status_when("each pod has its reason", |status| gaps(status) == expected)?;
    assert_eq!(status["pods"]["gaps"][1]["count"], 2);
    Ok(())
}

#[test]
fn a_status_is_not_written_when_nothing_in_it_changes() -> Result<()> {
    let tenant = Tenant::with_profile(shared(), "quiet", json!({}))?;
    tenant.create(&gpu_pod("p"), &[])?;
    tenant.status_when("the job is listed", |status| status["totals"]["jobs"] == 1)?;
    let dashboard = tenant.provisioned("configmaps", 1)?;
    let before = tenant.get(&["ncclprofile/all"])?;

    // A second profile's status shows that the namespace has been looked at again.
    let mut other = crate::tenant::profile(json!({"containers": ["other"]}));
    other["metadata"]["name"] = json!("other");
    tenant.kubectl(&["annotate", "pod/p", "note=changed"]).run()?;
    tenant.create(&other, &[])?;
    tenant.kubectl(&["wait", "ncclprofile/other", "--for=condition=Ready", "--timeout=2m"]).run()?;

    assert_eq!(tenant.get(&["ncclprofile/other"])?["status"]["pods"]["matched"], 0);
    assert_eq!(tenant.get(&["ncclprofile/all"])?, before);
    assert_eq!(tenant.provisioned("configmaps", 1)?, dashboard);
    Ok(())
}
