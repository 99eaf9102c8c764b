//! What a tenant sees of a replayed job: `kubectl ncclscope`, the operator's metrics, and the agents' pushes.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::net::TcpListener;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use ncclscope_e2e::{Run, built, tools, until_dropped, wait_for};
use serde_json::json;

use crate::installation::Installation;
use crate::job::Job;
use crate::outputs::assert_promtool_accepts;
use crate::tenant::Tenant;

/// The recording's wires carry 2 Gbit/s, so however busy this machine is, all fall short of the profile's rate.
#[test]
fn a_finding_reaches_a_tenants_terminal_and_the_metrics_and_agents_push_as_the_profile_says() -> Result<()> {
    let installation = Installation::start(&["--set=clusterName=eos"])?;
    let collector = TcpListener::bind("127.0.0.1:0")?;
    let spec = json!({
        "detection": {"links": {"slowFor": "2s", "expected": [{"ratePerGPU": "400G"}]}},
        "prometheus": {"interval": "1s"},
        "otlp": {"endpoint": collector.local_addr()?.to_string(), "headers": {"X-Scope-OrgID": "a,b"}},
    });
    let tenant = Tenant::with_profile(&installation, "watched", spec)?;
    let folder = tempfile::tempdir()?;
    std::os::unix::fs::symlink(built("ncclscope")?, folder.path().join("kubectl-ncclscope"))?;
    tenant.kubectl(&["create", "serviceaccount", "reader"]).run()?;
    let kubeconfig = installation.kube().kubeconfig_of("watched", "reader")?;
    let as_reader = |mut kubectl: Command, arguments: &[&str]| {
        let path = std::env::join_paths([folder.path(), "/usr/bin".as_ref(), "/bin".as_ref()]).unwrap();
        kubectl.arg("ncclscope").args(arguments).env("PATH", path).env("KUBECONFIG", &kubeconfig);
        kubectl
    };
    let kubectl = tools("api")?.join("kubectl");
    let once = |flags: &[&str]| as_reader(Command::new(&kubectl), &[flags, &["--once"]].concat()).run();

    let refusal = once(&[]).unwrap_err().to_string();
    assert!(refusal.contains("you may not list NcclProfiles in the namespace watched"), "{refusal}");
    let role = [
        "create",
        "rolebinding",
        "reader",
        "--clusterrole=ncclscope-view",
        "--serviceaccount=watched:reader",
    ];
    tenant.kubectl(&role).run()?;
    wait_for("the role to count", || once(&["watch"]))?;
    let mut behind_a_proxy = as_reader(Command::new(&kubectl), &["--once"]);
    behind_a_proxy
        .env("HTTPS_PROXY", format!("http://{}", collector.local_addr()?))
        .env("NO_PROXY", "127.0.0.1")
        .run()?;
    assert!(once(&["-A"]).unwrap_err().to_string().contains("in all namespaces: choose a namespace with -n"));

    let printed = folder.path().join("printed");
    let _watch = as_reader(until_dropped(kubectl.clone()), &[]).stdout(File::create(&printed)?).spawn()?;
    let _job = Job::start(&tenant, "ddp-recovers")?;
    wait_for("watch to show the finding", || {
        let lines = fs::read_to_string(&printed)?;
        let has = |words: &str| lines.contains(&format!("\twatched/Job/llama\t{words}"));
        ensure!(
            has("Running\t4 ranks on 4 nodes, ") && has("SlowLink\t") && !lines.contains('\x1b'),
            "{lines}"
        );
        Ok(())
    })?;

    let job = r#"{cluster="eos",namespace="watched",job_kind="Job",job_name="llama""#;
    let page = wait_for("the operator's metrics to have it", || {
        let page = installation.http("/metrics")?;
        for name in [
            "job_info",
            "job_pods",
            "finding_info",
            "finding_node",
            "link_sent_bytes_total",
            "map_rate_bytes_per_second",
        ] {
            ensure!(page.contains(&format!("\nncclscope_{name}{job}")), "no {name} in {page}");
        }
        Ok(page)
    })?;
    assert_promtool_accepts(&page)?;

    let admin = installation.kube().kubeconfig();
    wait_for("the admin's watch to show the hardware", || {
        let lines =
            Command::new(built("ncclscope")?).args(["watch", "--once"]).env("KUBECONFIG", &admin).run()?;
        let mut faults = lines.lines().filter(|line| line.contains("\tNcclFault/"));
        ensure!(faults.any(|line| line.contains("It hit watched/Job/llama.")), "{lines}");
        Ok(())
    })?;
    assert!(!once(&[])?.contains("NcclFault"));

    // Nobody has answered these pushes, and the finding came all the same. Those that wait here may be early ones.
    wait_for("a push with Inspector's metrics", || {
        let mut stream = BufReader::new(collector.accept()?.0);
        let head: Vec<_> =
            (&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        assert!(
            head[0].starts_with("POST /v1/metrics ") && head.contains(&"x-scope-orgid: a,b".into()),
            "{head:?}"
        );
        let length =
            head.iter().find_map(|line| line.strip_prefix("content-length: ")).context("no length")?;
        let mut body = vec![0; length.parse()?];
        stream.read_exact(&mut body)?;
        let body = String::from_utf8_lossy(&body);
        ensure!(
            ["nccl_bus_bandwidth_gbs", "watched/Job/llama", "eos"].iter().all(|it| body.contains(it)),
            "{body}"
        );
        Ok(())
    })
}
