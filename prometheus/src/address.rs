//! Where the query API is.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use reqwest::Url;

/// What a URL ends with when it is copied from a browser or from `curl`.
const PAGES: [&str; 6] = ["/api/v1/query_range", "/api/v1/query", "/api/v1", "/graph", "/query", "/vmui"];

/// The URL below which `/api/v1/query` is found. It may hold a user and a password, which it never shows.
#[derive(Clone, PartialEq, derive_more::Debug, derive_more::Display)]
#[display("{}{}", _0.origin().ascii_serialization(), _0.path().trim_end_matches('/'))]
#[debug("{self}")]
pub struct Address(pub(crate) Url);

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let advice = |problem: &dyn fmt::Display| format!("{problem}: write it like http://prometheus:9090");
        let text = text.trim();
        let scheme = if text.contains("://") { "" } else { "http://" };
        let mut url = Url::parse(&format!("{scheme}{text}")).map_err(|error| advice(&error))?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(advice(&"only http and https are spoken"));
        }
        let path = url.path().trim_end_matches('/').to_owned();
        match PAGES.iter().find_map(|page| path.strip_suffix(page)) {
            Some(base) => url.set_path(base),
            None if url.query().is_some() => return Err(advice(&"parameters after ? cannot be passed on")),
            None => url.set_path(&path),
        }
        url.set_query(None);
        url.set_fragment(None);
        Ok(Self(url))
    }
}

impl Address {
    pub(crate) fn has_credentials(&self) -> bool {
        !self.0.username().is_empty() || self.0.password().is_some()
    }

    pub(crate) fn is_loopback(&self) -> bool {
        let host = self.0.host_str().unwrap_or_default();
        host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_the_same_however_it_was_copied() {
        for (typed, meant) in [
            (" prometheus:9090\r\n", "http://prometheus:9090"),
            ("HTTP://Prometheus:9090/", "http://prometheus:9090"),
            ("http://prometheus:9090/graph?g0.expr=up#x", "http://prometheus:9090"),
            ("https://me:secret@mimir/prometheus//", "https://mimir/prometheus"),
            ("http://[::1]:8481/select/0/prometheus/api/v1/query", "http://[::1]:8481/select/0/prometheus"),
        ] {
            assert_eq!(format!("{:?}", typed.parse::<Address>().unwrap()), meant);
        }
    }

    #[test]
    fn what_is_no_address_is_refused_with_an_example() {
        for typed in ["", "ftp://prometheus", "http://", "prometheus:port", "http://vm/?extra_label=a=b"] {
            assert!(typed.parse::<Address>().unwrap_err().ends_with("http://prometheus:9090"), "{typed}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_address_or_refusal_shows_the_password(
            typed in r"( |http://|HTTPS://|ftp://)?me:s3cret@(host|\[::1\]|é|\[|)(:9090|:x)?(/graph|/api/v1|/|[?#%\\ \n]|[a-z]){0,6}",
        ) {
            let shown = typed.parse::<Address>().map_or_else(|refusal| refusal, |it| it.to_string());
            proptest::prop_assert!(!shown.contains("s3cret") && !shown.contains(char::is_control), "{shown}");
        }
    }
}
