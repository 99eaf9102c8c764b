//! The installer's settings.

pub(crate) mod fence;
pub(crate) mod placement;
pub(crate) mod prometheus;
pub(crate) mod restart;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;

use ipnet::IpNet;

use crate::profile::{Mode, Selector};
use crate::scope::Scope;

/// The kubelet's, which firewalls between a control plane and its nodes already let through.
pub const DEFAULT_WEBHOOK_PORT: u16 = 10250;

/// How the operator was installed. The Helm chart sets all of this.
#[derive(Clone, Debug, clap::Args)]
pub struct Config {
    /// The namespace that the operator runs in
    #[arg(long, env = "POD_NAMESPACE")]
    pub(crate) namespace: String,
    /// The name of its Service, Secret, Lease and MutatingWebhookConfiguration
    #[arg(long, default_value = "ncclscope")]
    pub(crate) name: String,
    /// The value of the label `cluster` on jobs' series [default: they have none]
    #[arg(long, value_name = "NAME", default_value = "", hide_default_value = true)]
    pub(crate) cluster_name: String,
    /// Its pod's name, which the Lease shows while it leads
    #[arg(long, env = "POD_NAME", default_value = "ncclscope")]
    pub(crate) pod_name: String,
    /// The labels of its replicas' pods, so that service discovery lists them all
    #[arg(long, value_name = "SELECTOR")]
    pub(crate) replica_selector: Option<String>,
    /// A Secret in which another, such as cert-manager, keeps the webhook's certificate. It must set the caBundle too
    #[arg(long, value_name = "NAME")]
    pub(crate) certificate_secret: Option<String>,
    /// Its own address. Agents listen in the same IP family; given a loopback address, it listens only there
    #[arg(long, env = "POD_IP")]
    pub(crate) pod_ip: IpAddr,
    /// The port of the admission webhook
    #[arg(long, default_value_t = DEFAULT_WEBHOOK_PORT)]
    pub(crate) webhook_port: u16,
    /// The port of its metrics, probes and Prometheus service discovery
    #[arg(long, default_value_t = 8080)]
    pub(crate) http_port: u16,
    /// A file with the bearer token that metrics and service discovery ask for [default: the one that it keeps in its own Secret]
    #[arg(long, value_name = "FILE")]
    pub(crate) metrics_token_file: Option<PathBuf>,
    /// The Secret whose key `token` that file is, for a PodMonitor that the operator makes for itself
    #[arg(long, value_name = "NAME", value_parser = secret_name)]
    pub(crate) metrics_token_secret: Option<String>,
    #[command(flatten)]
    pub(crate) image: Image,
    /// A range that pods' addresses are in. No agent outside these is called [default: any that a pod can have]
    #[arg(long = "agent-network", value_name = "CIDR")]
    pub(crate) agent_networks: Vec<IpNet>,
    #[command(flatten)]
    pub(crate) scope: Scope,
    #[command(flatten)]
    pub(crate) fleet: Fleet,
    #[command(flatten)]
    pub(crate) placement: placement::Settings,
    #[command(flatten)]
    pub(crate) fence: fence::Settings,
    /// Run NcclProbes, which takes the right to create pods
    #[arg(long)]
    pub(crate) run_probes: bool,
    /// A namespace that the webhook is not called for, so that a profile there can say so
    #[arg(long = "excluded-namespace", value_name = "NAMESPACE")]
    pub(crate) excluded_namespaces: Vec<String>,
    #[command(flatten)]
    pub(crate) restart: restart::Settings,
    /// Make no PodMonitors, even where their CRD exists
    #[arg(long)]
    pub(crate) no_pod_monitors: bool,
    /// Where their CRD exists, also make PodMonitorings, for Google's Managed Service for Prometheus
    #[arg(long)]
    pub(crate) pod_monitorings: bool,
    /// A label for every PodMonitor
    #[arg(long = "monitor-label", value_name = "KEY=VALUE", value_parser = label)]
    pub(crate) monitor_labels: Vec<(String, String)>,
    /// Leave the operator out of service discovery, because a PodMonitor covers it
    #[arg(long)]
    pub(crate) has_own_monitor: bool,
    #[command(flatten)]
    pub(crate) readback: prometheus::Settings,
    /// A label for every dashboard's object
    #[arg(long = "dashboard-label", value_name = "KEY=VALUE", value_parser = label)]
    pub(crate) dashboard_labels: Vec<(String, String)>,
    /// The name or UID of the data source that dashboards open on [default: Grafana's default]
    #[arg(long, value_name = "NAME")]
    pub(crate) grafana_datasource: Option<String>,
    /// Where their CRD exists, make GrafanaDashboards and not ConfigMaps, for the Grafanas that this selects, in JSON
    #[arg(long, value_name = "SELECTOR", value_parser = selector)]
    pub(crate) grafana_instances: Option<Selector>,
    /// Watch the Nodes' labels, so that a profile can expect different rates of different nodes
    #[arg(long)]
    pub(crate) read_node_labels: bool,
    /// A Node label that says what a node shares with others, such as its switch. The nearest comes first [default: the usual ones]
    #[arg(long = "topology-label", value_name = "NAME", requires = "read_node_labels")]
    pub(crate) topology_labels: Vec<String>,
}

#[derive(Clone, Debug, clap::Args)]
pub struct Image {
    /// The image of the containers that are added to pods
    #[arg(long = "agent-image", value_name = "IMAGE", value_parser = image)]
    pub reference: String,
    /// When nodes pull that image
    #[arg(long = "agent-pull-policy", value_name = "POLICY", default_value = "IfNotPresent")]
    #[arg(value_parser = ["Always", "IfNotPresent", "Never"])]
    pub pull_policy: String,
    /// A Secret to pull that image with, which each profiled namespace must have
    #[arg(long = "agent-pull-secret", value_name = "NAME", value_parser = secret_name)]
    pub pull_secrets: Vec<String>,
}

#[derive(Clone, Debug, clap::Args)]
pub(crate) struct Fleet {
    /// No profile acts more boldly than this
    #[arg(long, default_value = "Active", ignore_case = true)]
    pub mode: Mode,
    /// The spec, in JSON, of a profile to keep in each namespace that --default-profile-namespaces selects
    #[arg(long, value_name = "SPEC")]
    pub default_profile: Option<String>,
    /// A label selector, in JSON
    #[arg(long, value_name = "SELECTOR", default_value = "{}", value_parser = selector)]
    pub default_profile_namespaces: Selector,
    /// Give the other profiles of those namespaces the default profile's values
    #[arg(long, requires = "default_profile")]
    pub enforce_default_profile: bool,
    /// A field that they may still set, such as detection.stalls
    #[arg(long = "allow-override", value_name = "FIELD", requires = "enforce_default_profile")]
    pub allowed_overrides: Vec<String>,
}

impl Image {
    /// With the defaults for all else.
    pub fn named(reference: &str) -> anyhow::Result<Self> {
        let reference = image(reference).map_err(anyhow::Error::msg)?;
        Ok(Self { reference, pull_policy: "IfNotPresent".into(), pull_secrets: Vec::new() })
    }
}

impl Config {
    /// Every address of the cluster's IP family.
    pub(crate) fn any_address(&self) -> IpAddr {
        if self.pod_ip.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() }
    }

    /// The Secret whose key `token` opens its metrics and service discovery.
    pub(crate) fn token_secret(&self) -> &str {
        self.metrics_token_secret.as_ref().unwrap_or(&self.name)
    }

    /// Where Prometheus and the other replicas reach this one.
    pub(crate) fn http_address(&self) -> SocketAddr {
        SocketAddr::new(self.pod_ip, self.http_port)
    }

    pub(crate) fn listen_address(&self) -> IpAddr {
        if self.pod_ip.is_loopback() { self.pod_ip } else { self.any_address() }
    }
}

fn selector(text: &str) -> anyhow::Result<Selector> {
    let selector: Selector = serde_json::from_str(text)?;
    selector.problem().map_or(Ok(selector), |problem| Err(anyhow::Error::msg(problem)))
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE, such as release=monitoring")?;
    Ok((key.into(), value.into()))
}

fn secret_name(text: &str) -> Result<String, &'static str> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-' || c == '.';
    (!text.is_empty() && text.chars().all(is_plain))
        .then(|| text.into())
        .ok_or("a Secret's name has lower-case letters, digits, dots and dashes")
}

/// The API server would refuse every pod that we gave such an image.
fn image(text: &str) -> Result<String, &'static str> {
    if text.is_empty() || text.contains(char::is_whitespace) {
        return Err("an image's name is not empty and has no spaces");
    }
    Ok(text.into())
}
