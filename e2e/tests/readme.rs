//! The README's commands, as they stand there, on a real cluster.

use std::fs;

use anyhow::Result;
use ncclscope_e2e::{Cluster, Image, Run, built, in_checkout};

/// `e2e/test.sh` runs `make demo`, is `make test`, and has a tier for `srun`. The rest take a release build:
/// `make check-package` runs them.
const RUN_ELSEWHERE: [&str; 5] =
    ["make demo", "make test", "srun ", "cargo install ", "make image && skopeo copy "];

#[test]
fn the_commands_install_the_operator_and_report_on_a_job() -> Result<()> {
    let readme = fs::read_to_string(in_checkout("README.md"))?;
    let blocks = readme.split("```sh\n").skip(1).filter_map(|rest| Some(rest.split_once("```")?.0));
    let (elsewhere, here): (Vec<_>, Vec<_>) = (blocks.flat_map(str::lines))
        .partition(|line| RUN_ELSEWHERE.iter().any(|start| line.starts_with(start)));
    assert_eq!(elsewhere.len(), RUN_ELSEWHERE.len(), "{elsewhere:?}");

    let cluster = Cluster::start(2)?;
    let pushed = format!("example.com/ncclscope:{}", env!("CARGO_PKG_VERSION"));
    cluster.load(&Image::running(&pushed, built("ncclscope")?))?;
    let folder = tempfile::tempdir()?;
    for (link, target) in [("charts", in_checkout("charts")), ("ncclscope", built("ncclscope")?)] {
        std::os::unix::fs::symlink(target, folder.path().join(link))?;
    }
    // With no GPU, the job is a recording.
    let script = (here.join("\n").replace("YOUR-REGISTRY", "example.com"))
        .replace("torchrun --nproc-per-node 8 train.py", r#""$REPLAY" "$RECORDING""#);
    (cluster.kube().command("bash", &["-e", "-x", "-c", &format!("PATH=$PWD:$PATH\n{script}")]))
        .env("REPLAY", built("replay")?)
        .env("RECORDING", in_checkout("e2e/recordings/moe-healthy"))
        .current_dir(&folder)
        .run()?;

    assert!(fs::read_to_string(folder.path().join("job.html"))?.contains("node3"));
    let pod = cluster
        .kube()
        .kubectl(&["create", "--dry-run=server", "--output=json", "--filename=-"])
        .run_with(POD)?;
    assert!(pod.contains("NCCL_PROFILER_PLUGIN"), "{pod}");
    Ok(())
}

const POD: &str = "# A GPU pod.\n{apiVersion: v1, kind: Pod, metadata: {name: a}, \
                   spec: {containers: [{name: a, image: a, resources: {limits: {nvidia.com/gpu: 1}}}]}}";
