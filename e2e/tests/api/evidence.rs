//! `kubectl ncclscope report`, as a user who may only read one namespace's ConfigMaps.

use anyhow::{Result, ensure};
use ncclscope_e2e::secretive_job::{self, SECRET, STUCK_IN, User};
use ncclscope_e2e::{Run, built, until_dropped, wait_for};
use serde_json::{Value, json};

use crate::installation::shared;
use crate::job::Agent;
use crate::tenant::{Tenant, items, worker};

#[test]
fn a_tenant_gets_a_hangs_page_while_it_lasts_and_after_its_pod_and_a_bundle_with_no_secret() -> Result<()> {
    let spec = json!({"detection": {"stalls": {"after": "3s"}, "stragglers": {"enabled": false}}});
    let (tenant, folder) = (Tenant::with_profile(shared(), "evidence", spec)?, tempfile::tempdir()?);
    let (mut pod, command) = (worker("llama", "p"), secretive_job::command()?);
    secretive_job::plant(&mut pod)?;
    let agent = Agent::start(&tenant, &pod)?;
    let variables = items(&pod["spec"]["containers"][0]["env"]).iter();
    let mut trainer = until_dropped((&command[0]).into())
        .args(&command[1..])
        .envs(variables.filter_map(|it| it["name"].as_str().zip(it["value"].as_str())))
        .env("NCCL_PROFILER_PLUGIN", built("libnccl_profiler_scope.so")?)
        .env("NCCL_SCOPE_DIR", agent.journals.path())
        .env("NCCL_SCOPE_HELPER", built("ncclscope")?)
        .spawn()?;

    tenant.kubectl(&["create", "role", "reader", "--verb=get,list", "--resource=configmaps"]).run()?;
    let user = User::new(shared().kube(), tenant.namespace, "--role=reader")?;
    let report_when = |what: &str, holds: &dyn Fn(&Value) -> bool| {
        wait_for(what, || {
            user.report(folder.path(), &["job/llama", "-o", "llama.json"])?;
            let report = serde_json::from_slice(&std::fs::read(folder.path().join("llama.json"))?)?;
            ensure!(holds(&report), "{report:#}");
            Ok(report)
        })
    };
    let running =
        report_when("the stack", &|it| it["findings"][0]["evidence"][0].to_string().contains(STUCK_IN))?;
    assert_eq!(
        json!([running["health"], running["job"]["isRunning"], running["ranks"]]),
        json!(["Faulty", true, 4])
    );

    tenant.delete("pod/p")?;
    drop(agent);
    trainer.wait()?;
    let finished = report_when("the job's end", &|it| it["job"]["isRunning"] == false)?;
    assert_eq!(json!([finished["places"][2]["rank"], finished["places"][2]["pod"]]), json!([2, "p"]));
    assert!(items(&finished["segments"]).iter().any(|it| it["kind"] == "steady"), "{finished:#}");
    assert_eq!(
        finished.to_string().matches(SECRET).count(),
        finished.to_string().matches("launch.py?sig=").count()
    );
    user.finds_the_evidence(folder.path(), "llama")?;

    for (arguments, cause) in [
        (&["lama"][..], "These are: llama"),
        (&["llama", "--namespace=default"], "you may not read ConfigMaps in the namespace default"),
    ] {
        let said = user.report(folder.path(), arguments).unwrap_err().to_string();
        assert!(said.contains(cause), "{said}");
    }
    Ok(())
}
