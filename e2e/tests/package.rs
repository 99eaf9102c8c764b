//! What a user installs, tried outside the checkout. `make check-package` builds it and runs this.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use ncclscope_e2e::scenario::{self, OPERATOR_NAMESPACE, RECORDING};
use ncclscope_e2e::{Cluster, Run, built, free_port, in_checkout, tools, until_dropped, wait_for};
use serde_json::{Value, json};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The file of `make package` whose name goes on like this after the version.
fn packaged(rest: &str) -> PathBuf {
    in_checkout(&format!("dist/package/ncclscope-{VERSION}{}", rest.replace("ARCH", std::env::consts::ARCH)))
}

fn image() -> PathBuf {
    packaged("-image-linux-ARCH.tar")
}

#[track_caller]
fn assert_is_the_slow_link(finding: &Value) {
    println!("{}", finding["message"]);
    assert_eq!(
        [&finding["kind"], &finding["from"]["node"], &finding["to"]["node"]],
        ["SlowLink", "node3", "node0"]
    );
    assert!((850e6..=1150e6).contains(&finding["bitsPerSecond"].as_f64().unwrap()), "{finding:#}");
}

/// Runs `home/bin/ncclscope`, with no variable but HOME, around the replayer.
fn replay_at(home: &Path) -> Result<()> {
    let mut ncclscope = Command::new(home.join("bin/ncclscope"));
    ncclscope.current_dir(home).env_clear().env("HOME", home);
    ncclscope.args(["run", "--slow-for=3s", "--report=report.json", "--"]).arg(built("replay")?);
    ncclscope.arg(in_checkout("e2e/recordings").join(RECORDING)).run()?;
    let report: Value = serde_json::from_slice(&fs::read(home.join("report.json"))?)?;
    assert_eq!(report["findings"].as_array().map(Vec::len), Some(1), "{:#}", report["findings"]);
    assert_is_the_slow_link(&report["findings"][0]);
    Ok(())
}

#[test]
fn the_archives_binary_names_the_slow_link() -> Result<()> {
    Command::new("sha256sum")
        .args(["--check", "SHA256SUMS"])
        .current_dir(in_checkout("dist/package"))
        .run()?;
    let home = tempfile::tempdir()?;
    Command::new("tar").arg("-xzf").arg(packaged("-linux-ARCH.tar.gz")).arg("-C").arg(home.path()).run()?;
    replay_at(home.path())
}

/// It installs the checkout's last commit, and not what is uncommitted.
#[test]
fn the_binary_that_cargo_installs_from_git_names_the_slow_link() -> Result<()> {
    let home = tempfile::tempdir()?;
    let target = std::env::var_os("CARGO_TARGET_DIR").map_or(in_checkout("target"), PathBuf::from);
    let mut cargo = Command::new("cargo");
    cargo.args([
        "install",
        "--locked",
        "--git",
        &format!("file://{}", in_checkout("").display()),
        "ncclscope",
    ]);
    cargo.arg("--root").arg(home.path()).arg("--target-dir").arg(in_checkout("").join(target));
    cargo.current_dir(home.path()).stderr(Stdio::inherit()).run()?;
    assert_eq!(fs::read_dir(home.path().join("bin"))?.count(), 1);
    replay_at(home.path())
}

#[test]
fn skopeo_pushes_the_image_which_is_small_and_has_no_root_and_no_shell() -> Result<()> {
    let (bin, folder, address) =
        (tools("registry")?, tempfile::tempdir()?, format!("127.0.0.1:{}", free_port()?));
    let storage = json!({"filesystem": {"rootdirectory": folder.path()}});
    let settings = folder.path().join("registry.yml");
    fs::write(&settings, json!({"version": 0.1, "storage": storage, "http": {"addr": address}}).to_string())?;
    let mut registry = until_dropped(bin.join("docker-registry"));
    let _registry =
        registry.arg("serve").arg(settings).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    wait_for("the registry", || Ok(std::net::TcpStream::connect(&address)?))?;

    // An unpacked skopeo has no policy file, and this registry has no certificate.
    let skopeo =
        |arguments: &[&str]| Command::new(bin.join("skopeo")).arg("--insecure-policy").args(arguments).run();
    for format in ["oci-archive", "docker-archive"] {
        let pushed = format!("docker://{address}/{format}/ncclscope:{VERSION}");
        skopeo(&["copy", "--dest-tls-verify=false", &format!("{format}:{}", image().display()), &pushed])?;
        let found: Value =
            serde_json::from_str(&skopeo(&["inspect", "--tls-verify=false", "--config", &pushed])?)?;
        assert_eq!(found["config"]["User"], "65532:65532");

        let layer = found["rootfs"]["diff_ids"][0].as_str().unwrap().replace("sha256:", "blobs/sha256/");
        let mut list = Command::new("sh");
        let files = list.args(["-c", r#"tar -xOf "$0" "$1" | tar -t"#]).arg(image()).arg(layer).run()?;
        let programs: Vec<_> = files.lines().filter(|it| it.contains("bin/") && !it.ends_with('/')).collect();
        assert_eq!(programs, ["./usr/local/bin/libnccl-profiler-scope.so", "./usr/local/bin/ncclscope"]);
    }
    assert!(fs::metadata(image())?.len() < 40_000_000);
    Ok(())
}

#[test]
fn on_a_cluster_the_chart_and_the_image_name_the_slow_link_and_the_plain_manifest_works_too() -> Result<()> {
    let cluster = Cluster::start(scenario::NODES)?;
    let kube = cluster.kube();
    cluster.import(&image())?;
    scenario::load_trainer(&cluster)?;
    let mut helm =
        kube.helm(&["install", "ncclscope", "--namespace", OPERATOR_NAMESPACE, "--create-namespace"]);
    helm.arg(packaged(".tgz")).args(["--wait", "--timeout=3m", "--set=image.repository=ncclscope"]).run()?;
    scenario::apply_profile(kube)?;

    let watch = scenario::watch_status(kube)?;
    scenario::release_job(kube, &scenario::create_job(kube)?)?;
    let mut named = Vec::new();
    scenario::statuses_until_finished(&watch, |_, status| {
        named.extend(status["degradedLinks"].as_array().into_iter().flatten().cloned());
        Ok(())
    })?;
    assert!(!named.is_empty(), "no status named a link");
    named.iter().for_each(assert_is_the_slow_link);
    assert_eq!(scenario::job_outcome(kube)?, "Complete");

    let doctor_says = |words: &str| {
        wait_for(words, || {
            let (_, said) = scenario::doctor(kube, &[])?;
            ensure!(said.contains(words), "{said}");
            Ok(())
        })
    };
    kube.helm(&["uninstall", "ncclscope", "--namespace", OPERATOR_NAMESPACE]).run()?;
    doctor_says("- 4 injected pods")?;
    kube.kubectl(&[
        "delete",
        "crd",
        "ncclprofiles.ncclscope.dev",
        "ncclprobes.ncclscope.dev",
        "ncclfaults.ncclscope.dev",
        "--timeout=2m",
    ])
    .run()?;
    kube.kubectl(&["delete", "namespace", OPERATOR_NAMESPACE, "--timeout=2m"]).run()?;

    kube.apply(&fs::read_to_string(packaged(".yaml"))?.replace("YOUR-REGISTRY/", ""))?;
    kube.kubectl(&["rollout", "status", "deployment/ncclscope", "-n", OPERATOR_NAMESPACE, "--timeout=3m"])
        .run()?;
    scenario::apply_profile(kube)?;
    doctor_says("it answered the dry run of a pod")
}
