//! Notices when two pods say that their agent is at one address, as pods on the host's network can. Only
//! one agent listens there, and its answers must not be taken for the other's, least of all across tenants.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError, Weak};

/// The addresses in use, in all namespaces.
#[derive(Clone, Debug, Default)]
pub(crate) struct Claims(Arc<Mutex<HashMap<SocketAddr, Weak<SocketAddr>>>>);

/// One pod's claim, which lasts until it is dropped.
#[derive(Debug)]
pub(super) struct Claim(Arc<SocketAddr>);

impl Claims {
    pub(super) fn claim(&self, address: SocketAddr) -> Claim {
        let mut claims = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if claims.len() == claims.capacity() {
            claims.retain(|_, claim| claim.strong_count() > 0);
        }
        let shared = claims.get(&address).and_then(Weak::upgrade).unwrap_or_else(|| Arc::new(address));
        claims.insert(address, Arc::downgrade(&shared));
        Claim(shared)
    }
}

impl Claim {
    pub(super) fn address(&self) -> SocketAddr {
        *self.0
    }

    pub(super) fn is_contested(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}
