//! The user's own way into a cluster, found as kubectl finds it.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig};

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The kubeconfig file [default: as kubectl finds it]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

impl Flags {
    pub(crate) fn are_given(&self) -> bool {
        self.context.is_some() || self.kubeconfig.is_some()
    }
}

pub(crate) async fn configuration(Flags { context, kubeconfig }: &Flags) -> Result<Config> {
    let options = KubeConfigOptions { context: context.clone(), ..KubeConfigOptions::default() };
    let file = match kubeconfig {
        Some(path) => Kubeconfig::read_from(path),
        None => Kubeconfig::read(),
    };
    let error = match file {
        Ok(file) => {
            return Config::from_custom_kubeconfig(file, &options).await.map_err(|it| anyhow!("{it}"));
        }
        Err(error) => error,
    };
    let in_a_pod = Config::incluster().ok().filter(|_| kubeconfig.is_none() && context.is_none());
    in_a_pod.with_context(|| format!("{error}. Set KUBECONFIG, or give --kubeconfig"))
}

/// It becomes part of a path.
pub(crate) fn namespace(typed: &str) -> Result<String> {
    let name = typed.trim();
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-') {
        bail!("{typed:?} is no namespace: a name has lower-case letters, digits and dashes");
    }
    Ok(name.into())
}
