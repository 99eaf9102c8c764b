//! What every controller works with.

use std::sync::Arc;

use kube::Client;
use ncclscope_collector::MonotonicClock;

use crate::config::Config;

#[derive(Clone)]
pub(crate) struct Context {
    pub config: Arc<Config>,
    pub client: Client,
    pub clock: MonotonicClock,
}
