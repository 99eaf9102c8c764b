//! The order in which a new certificate comes into use, so that no call fails on the way: its authority joins the
//! old in the `caBundle`, then each replica starts to serve it, and much later the old authority is dropped.
//!
//! A replica adds to the bundle only what the Secret holds, so two of them never undo each other's work.

use std::time::Duration;

/// Each API server must have seen the bundle.
pub(super) const SERVE_AFTER: Duration = Duration::from_secs(10);
/// Each replica must have changed over.
const DROP_AFTER: Duration = Duration::from_secs(600);

pub(super) fn trusts(bundle: &[u8], authority: &[u8]) -> bool {
    !authority.is_empty() && bundle.windows(authority.len()).any(|part| part == authority)
}

/// `stored` is the authority in the Secret, which we have seen in the bundle for `trusted_for`. `served` is that of
/// the certificate that we serve.
pub(super) fn bundle(present: &[u8], stored: &[u8], served: &[u8], trusted_for: Duration) -> Vec<u8> {
    match trusts(present, stored) {
        true if trusted_for < DROP_AFTER => present.into(),
        true => stored.into(),
        false if trusts(present, served) => [stored, b"\n", served].concat(),
        false => stored.into(),
    }
}

/// Whether to serve the stored certificate from now on.
pub(super) fn changes_over(bundle: &[u8], served: &[u8], trusted_for: Duration) -> bool {
    trusted_for >= SERVE_AFTER || !trusts(bundle, served)
}

#[cfg(test)]
mod tests {
    use super::*;

    const AT_ONCE: Duration = Duration::ZERO;

    #[test]
    fn what_either_replica_serves_is_trusted_at_every_step() {
        let both = bundle(b"old", b"new", b"old", AT_ONCE);
        assert!(trusts(&both, b"old") && trusts(&both, b"new"));
        assert!(!changes_over(&both, b"old", AT_ONCE) && changes_over(&both, b"old", SERVE_AFTER));
        assert_eq!(bundle(&both, b"new", b"new", SERVE_AFTER), both);
        assert_eq!(bundle(&both, b"new", b"new", DROP_AFTER), b"new");
        assert_eq!(bundle(b"new", b"new", b"old", AT_ONCE), b"new");
    }

    #[test]
    fn a_wiped_bundle_is_put_back_with_nothing_to_wait_for() {
        assert_eq!(bundle(b"", b"new", b"old", AT_ONCE), b"new");
        assert!(changes_over(b"new", b"old", AT_ONCE));
    }
}
