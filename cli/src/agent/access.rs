//! The flags and variables that say whom an agent answers.

use ncclscope_agent::{AuthPolicy, Scrapers};
use ncclscope_protocol::proof::{KEY_VARIABLE, POD_UID_VARIABLE};
use ncclscope_server::token;

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Flags {
    /// Give observations only to the operator that has this public key [default: in an injected pod or with --metrics-token to nobody, else to anyone]
    #[arg(long, value_name = "KEY", env = KEY_VARIABLE)]
    operator_key: Option<String>,
    /// This pod's UID, which the operator's proof must name
    #[arg(long, value_name = "UID", env = POD_UID_VARIABLE)]
    pod_uid: Option<String>,
    /// Give metrics only to a scraper that has this token [default: in an injected pod or with --operator-key to nobody, else to anyone]
    #[arg(long, value_name = "TOKEN", env = token::VARIABLE, hide_env_values = true)]
    metrics_token: Option<String>,
}

impl Flags {
    /// A pod from `ncclscope inject` that missed the webhook has neither key nor token, and must not be open for that.
    pub(super) fn resolve(self, is_injected: bool) -> (AuthPolicy, Scrapers) {
        let Self { operator_key, pod_uid, metrics_token } = self;
        if !is_injected && operator_key.is_none() && metrics_token.is_none() {
            return (AuthPolicy::Anyone, Scrapers::Anyone);
        }
        if operator_key.is_none() && metrics_token.is_none() {
            tracing::warn!(
                "this pod missed the webhook, so its agent answers nobody: create the pod again, or set {} to \
                 scrape it without the operator",
                token::VARIABLE
            );
        }
        let pod_uid = pod_uid.unwrap_or_default();
        let scrapers = Scrapers::of_pod(metrics_token.as_deref(), &pod_uid);
        (AuthPolicy::Operator { key: operator_key.unwrap_or_default(), pod_uid }, scrapers)
    }
}
