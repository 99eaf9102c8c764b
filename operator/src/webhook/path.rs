//! The secret path by which the webhook knows the API server, which by default shows no client certificate.
//! The webhook's configuration holds it, and no built-in role lets a tenant read that.

use std::time::Duration;

use ncclscope_server::token;
use tokio::time::Instant;

use crate::keys::Keys;

const PREFIX: &str = "/v1/inject";
/// For every API server to see a new path.
const GRACE: Duration = Duration::from_secs(60);

/// It changes with the agents' key, from which every replica derives the same.
#[derive(Default)]
pub(super) struct SecretPath {
    current: String,
    /// The one before, and until when it is answered.
    replaced: Option<(String, Instant)>,
}

impl SecretPath {
    pub(super) fn follow(&mut self, keys: &Keys, now: Instant) {
        let path = format!("{PREFIX}/{}", keys.webhook_token());
        if path != self.current {
            self.replaced = Some((std::mem::replace(&mut self.current, path), now + GRACE));
        }
    }

    pub(super) fn current(&self) -> &str {
        &self.current
    }

    pub(super) fn accepts(&self, path: &str, now: Instant) -> bool {
        let replaced = self.replaced.iter().filter(|(_, until)| now < *until).map(|(path, _)| path);
        replaced.chain([&self.current]).any(|ours| token::matches(path, ours))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_secret_path_is_answered_and_a_replaced_one_for_a_minute() {
        let (mut path, now) = (SecretPath::default(), Instant::now());
        assert!(!path.accepts("", now));
        path.follow(&Keys::generate().unwrap(), now);
        let old = path.current().to_owned();
        assert!(path.accepts(&old, now + GRACE));
        assert!(["", "/", PREFIX, &old[..old.len() - 1]].iter().all(|guess| !path.accepts(guess, now)));

        let new = Keys::generate().unwrap();
        path.follow(&new, now);
        path.follow(&new, now + GRACE / 2);
        assert!(path.accepts(&old, now + GRACE / 2) && !path.accepts(&old, now + GRACE));
        assert!(path.accepts(path.current(), now + GRACE));
    }
}
