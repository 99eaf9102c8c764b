//! A Python job that trains and then hangs, with secrets planted all around it, and the checks of what is kept of it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::checkout::{built, in_checkout};
use crate::command::Run;
use crate::image::Image;
use crate::kube::Kube;

/// It has no shape by which a credential is known.
pub const SECRET: &str = "planted-0a1b2c";
/// The innermost frame of the rank that hangs.
pub const STUCK_IN: &str = "read_shard (";
const IMAGE: &str = "example.com/secretive:local";

/// The program, and its arguments.
pub fn command() -> Result<Vec<String>> {
    let python = Command::new("python3")
        .args(["-c", "import os, sys; print(os.path.realpath(sys.executable))"])
        .run()?;
    let script = in_checkout("e2e/tests/secretive_job.py").display().to_string();
    Ok([python.trim_end(), "-I", "-S", "-B", &script, &format!("--token={SECRET}")].map(String::from).into())
}

/// For [`plant`]'s pods to run on real nodes.
pub fn image() -> Result<Image> {
    let command = command()?;
    let files = Command::new(&command[0]).args(&command[1..command.len() - 1]).run()?;
    // The replayer brings the libraries that the plugin needs.
    let image = Image::running(IMAGE, built("replay")?);
    Ok(files.split_whitespace().chain([&*command[0]]).fold(image, |it, file| it.with_file(file.into())))
}

/// Has a pod or a template run the job, with the secret in its arguments, its environment and an annotation.
pub fn plant(pod: &mut Value) -> Result<()> {
    pod["metadata"]["annotations"] = json!({"example.com/login": SECRET});
    let container = &mut pod["spec"]["containers"][0];
    (container["image"], container["command"]) = (json!(IMAGE), json!(command()?));
    container["env"] = json!([{"name": "HF_TOKEN", "value": SECRET}, {"name": "NCCL_LICENSE", "value": SECRET}, {"name": "NCCL_ALGO", "value": "Ring"}]);
    Ok(())
}

/// A user whose context is a namespace, and who has one role there.
#[derive(Debug)]
pub struct User {
    kube: Kube,
    kubeconfig: PathBuf,
}

impl User {
    /// `role` is a flag of `kubectl create rolebinding`, such as `--clusterrole=view`.
    pub fn new(kube: &Kube, namespace: &str, role: &str) -> Result<Self> {
        let create =
            |arguments: &[&str]| kube.kubectl(&["create", "--namespace", namespace]).args(arguments).run();
        create(&["serviceaccount", "user"])?;
        create(&["rolebinding", "user", role, &format!("--serviceaccount={namespace}:user")])?;
        Ok(Self { kube: kube.clone(), kubeconfig: kube.kubeconfig_of(namespace, "user")? })
    }

    /// Runs `kubectl ncclscope report` in a folder, and returns what it printed.
    pub fn report(&self, folder: &Path, arguments: &[&str]) -> Result<String> {
        let plugins = tempfile::tempdir()?;
        std::os::unix::fs::symlink(built("ncclscope")?, plugins.path().join("kubectl-ncclscope"))?;
        let script = r#"PATH=$0:$PATH exec kubectl ncclscope report "$@""#;
        let mut kubectl = self.kube.command("sh", &["-c", script, &plugins.path().to_string_lossy()]);
        kubectl.args(arguments).env("KUBECONFIG", &self.kubeconfig).current_dir(folder).run()
    }

    /// Fails unless the job's page and its bundle have the hang's evidence, and the bundle has no secret.
    pub fn finds_the_evidence(&self, folder: &Path, job: &str) -> Result<()> {
        let verdict = self.report(folder, &[job])?;
        ensure!(verdict.starts_with("The job hung") && verdict.contains("rank 2"), "{verdict}");
        let page = fs::read_to_string(folder.join(format!("{job}.html")))?;
        for expected in [
            STUCK_IN,
            "rank 2: not seen in any operation",
            "ranks 0-1, 3: waiting in AllReduce",
            "NCCL_ALGO=Ring",
        ] {
            ensure!(page.contains(expected), "the page lacks {expected}");
        }
        // The page is for the job's own team, and has a frame's file as Python names it.
        ensure!(page.contains(SECRET), "no secret came near the report, so the bundle proves nothing");

        self.report(folder, &[job, "--bundle"])?;
        let unpack = |files: &[&str]| {
            Command::new("tar")
                .args(["-xzOf", &format!("{job}.tar.gz")])
                .args(files)
                .current_dir(folder)
                .run()
        };
        ensure!(!unpack(&[])?.contains(SECRET), "the bundle has the secret");
        let summary = unpack(&["ncclscope-bundle/summary.txt"])?;
        ensure!(summary.contains(STUCK_IN) && summary.contains("log_in (launch.py:2)"), "{summary}");
        let ranks = unpack(&["ncclscope-bundle/ranks.csv"])?;
        ensure!(ranks.lines().count() == 5, "{ranks}");
        Ok(())
    }
}
