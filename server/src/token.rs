//! Tokens: how one is derived from another, read from a request, and compared.
//!
//! ```text
//! the agents' key ─→ a job's token ─→ a pod's token
//! ```
//!
//! Each is an HMAC keyed with the one before, so it gives away neither that one nor its siblings.

use std::borrow::Cow;

use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, Uri};
use ring::hmac;
use subtle::ConstantTimeEq;

/// The agent's variable that holds its job's token.
pub const VARIABLE: &str = "NCCLSCOPE_METRICS_TOKEN";
/// The query parameter in which an agent takes a token. A PodMonitor can set a header only from a Secret.
pub const PARAMETER: &str = "token";

const BYTES: usize = 16;

/// The token that `secret` gives for these parts, the first of which says what it is for.
pub fn derive(secret: &[u8], parts: &[&str]) -> String {
    let mut mac = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, secret));
    for part in parts {
        mac.update(&(part.len() as u64).to_be_bytes());
        mac.update(part.as_bytes());
    }
    mac.sign().as_ref()[..BYTES].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Opens one pod's metrics alone, so it is of no use to whoever gets the pod's address next.
pub fn of_pod(job_token: &str, pod_uid: &str) -> String {
    derive(job_token.trim().as_bytes(), &["pod", pod_uid])
}

/// The token in `Authorization: Bearer`. Older Prometheus leaves the scheme out when it asks for targets.
pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let value = headers.get(AUTHORIZATION)?.to_str().ok()?.trim();
    let (scheme, token) = value.split_once(' ').unwrap_or(("bearer", value));
    scheme.eq_ignore_ascii_case("bearer").then_some(token)
}

/// Each value of [`PARAMETER`].
pub fn in_query(uri: &Uri) -> impl Iterator<Item = Cow<'_, str>> {
    let parameters = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    parameters.filter(|(name, _)| name == PARAMETER).map(|(_, token)| token)
}

/// Compares in constant time. White space around a token does not count, and an empty one matches nothing.
pub fn matches(shown: &str, expected: &str) -> bool {
    let (shown, expected) = (shown.trim().as_bytes(), expected.trim().as_bytes());
    !expected.is_empty() && bool::from(shown.ct_eq(expected))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_counts_as_an_editor_saves_it_and_an_empty_one_admits_nobody() {
        assert!(matches("s3cret", "s3cret\r\n"));
        assert!(!matches("s3cre", "s3cret") && !matches("s3creT", "s3cret") && !matches("", "\n"));
    }

    #[test]
    fn a_token_is_read_from_a_bearer_header_and_from_each_parameter() {
        let header = |value: &str| HeaderMap::from_iter([(AUTHORIZATION, value.parse().unwrap())]);
        for value in ["Bearer a", "bearer a", "a"] {
            assert_eq!(bearer(&header(value)), Some("a"));
        }
        assert_eq!([bearer(&header("Basic a")), bearer(&HeaderMap::new())], [None; 2]);
        let uri = Uri::from_static("/metrics?token=a%2Bb&other=c&token=d");
        assert_eq!(in_query(&uri).collect::<Vec<_>>(), ["a+b", "d"]);
    }

    /// Running pods keep their agent through an upgrade. The value is from Python's `hmac`.
    #[test]
    fn a_pods_token_is_the_same_in_every_release() {
        assert_eq!(of_pod("job", "uid"), "cf9d6d02cb03114c3d6b986685e83d18");
    }

    #[test]
    fn parts_that_join_to_the_same_text_give_different_tokens() {
        assert_ne!(derive(b"key", &["ab", "c"]), derive(b"key", &["a", "bc"]));
    }
}
