//! Whether profiles may have jobs restarted.

/// From the most cautious to the boldest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
#[value(rename_all = "PascalCase")]
pub(crate) enum RestartMode {
    Off,
    DryRun,
    On,
}

/// The installer's settings, which no tenant can change.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "restart")]
pub(crate) struct Settings {
    /// Whether a profile's spec.restart evicts pods
    #[arg(long, value_name = "MODE", default_value = "Off")]
    pub restart_mode: RestartMode,
    /// The ValidatingAdmissionPolicyBinding that checks who writes spec.restart. Without it no job is restarted
    #[arg(long, value_name = "NAME")]
    pub restart_policy_binding: Option<String>,
}
