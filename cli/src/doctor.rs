//! `ncclscope doctor`.

use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use kube::Client;
use ncclscope_doctor::{Subject, examine};
use ncclscope_model::words::plain;

use crate::kubeconfig::{self, configuration, namespace};
use crate::{print, say, single_thread_runtime};

/// Apart from 1, which says that a check is broken.
const CANNOT_CHECK: u8 = 2;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Check this one pod
    #[arg(value_parser = pod_name)]
    pod: Option<String>,
    /// Check only this namespace [default: all, or the context's for a pod or if you may not list all]
    #[arg(short, long, value_parser = namespace)]
    namespace: Option<String>,
    #[command(flatten)]
    cluster: kubeconfig::Flags,
}

pub(crate) fn run(arguments: Arguments) -> ExitCode {
    let outcome = single_thread_runtime().map_err(Into::into).and_then(|it| it.block_on(check(arguments)));
    outcome.unwrap_or_else(|error| {
        say(plain(&format!("{error:#}")));
        ExitCode::from(CANNOT_CHECK)
    })
}

async fn check(Arguments { pod, namespace, cluster }: Arguments) -> Result<ExitCode> {
    let config = configuration(&cluster).await?;
    let server = config.cluster_url.to_string();
    let subject = match (pod, namespace) {
        (Some(name), namespace) => {
            Subject::Pod { namespace: namespace.unwrap_or_else(|| config.default_namespace.clone()), name }
        }
        (None, namespace) => namespace.map_or(Subject::Cluster, Subject::Namespace),
    };
    let client = Client::try_from(config).context("cannot use the kubeconfig")?;
    let checkup = examine(&client, &subject).await.map_err(|it| anyhow!("{server}: {}", it.root_cause()))?;
    print(checkup.to_string().as_bytes())?;
    Ok(if checkup.is_broken() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Also as `kubectl get -o name` prints it. It becomes part of a path.
fn pod_name(typed: &str) -> Result<String> {
    let typed = typed.trim();
    let name = ["pod/", "pods/", "po/"].iter().find_map(|kind| typed.strip_prefix(kind)).unwrap_or(typed);
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    ensure!(
        name.starts_with(is_plain) && name.chars().all(|c| is_plain(c) || c == '-' || c == '.'),
        "a pod's name has lower-case letters, digits, dots and dashes. Give its namespace with -n"
    );
    Ok(name.into())
}
