//! The installer's settings.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// How the operator was installed. The Helm chart sets all of this.
#[derive(Clone, Debug, clap::Args)]
pub struct Config {
    /// The namespace that the operator runs in
    #[arg(long, env = "POD_NAMESPACE")]
    pub(crate) namespace: String,
    /// The name of its Service, of its certificate's Secret and of its MutatingWebhookConfiguration
    #[arg(long, default_value = "ncclscope")]
    pub(crate) name: String,
    /// Its own address. Agents listen in the same IP family; given a loopback address, it listens only there
    #[arg(long, env = "POD_IP")]
    pub(crate) pod_ip: IpAddr,
    /// The port of the admission webhook
    #[arg(long, default_value_t = 10250)]
    pub(crate) webhook_port: u16,
    /// The port of its metrics, probes and Prometheus service discovery
    #[arg(long, default_value_t = 8080)]
    pub(crate) http_port: u16,
    #[command(flatten)]
    pub(crate) image: Image,
    /// A namespace that the webhook is not called for, so that a profile there can say so
    #[arg(long = "excluded-namespace", value_name = "NAMESPACE")]
    pub(crate) excluded_namespaces: Vec<String>,
    /// Make no PodMonitors, even where their CRD exists
    #[arg(long)]
    pub(crate) no_pod_monitors: bool,
    /// A label for every PodMonitor
    #[arg(long = "monitor-label", value_name = "KEY=VALUE", value_parser = label)]
    pub(crate) monitor_labels: Vec<(String, String)>,
    /// Leave the operator out of service discovery, because a PodMonitor covers it
    #[arg(long)]
    pub(crate) has_own_monitor: bool,
    /// Watch the Nodes' labels, so that a profile can expect different rates of different nodes
    #[arg(long)]
    pub(crate) read_node_labels: bool,
    /// A Node label that says what a node shares with others, such as its switch
    #[arg(long = "topology-label", value_name = "NAME", requires = "read_node_labels")]
    pub(crate) topology_labels: Vec<String>,
}

#[derive(Clone, Debug, clap::Args)]
pub(crate) struct Image {
    /// The image of the containers that are added to pods
    #[arg(long = "agent-image", value_name = "IMAGE", value_parser = image)]
    pub reference: String,
    /// When nodes pull that image
    #[arg(long = "agent-pull-policy", value_name = "POLICY", default_value = "IfNotPresent")]
    #[arg(value_parser = ["Always", "IfNotPresent", "Never"])]
    pub pull_policy: String,
}

impl Config {
    /// Every address of the cluster's IP family.
    pub(crate) fn any_address(&self) -> IpAddr {
        if self.pod_ip.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() }
    }

    pub(crate) fn listen_address(&self) -> IpAddr {
        if self.pod_ip.is_loopback() { self.pod_ip } else { self.any_address() }
    }
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE, such as release=monitoring")?;
    Ok((key.into(), value.into()))
}

/// The API server would refuse every pod that we gave such an image.
fn image(text: &str) -> Result<String, &'static str> {
    if text.is_empty() || text.contains(char::is_whitespace) {
        return Err("an image's name is not empty and has no spaces");
    }
    Ok(text.into())
}
