//! Why there is no answer, in words that say what to change.

use std::time::Duration;

use itertools::Itertools;

/// Why a query has no answer. No message holds a credential or the server's address.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A flag, or a file that it names, is wrong.
    #[error("{0}")]
    Setting(String),
    /// There is no connection, or it broke.
    #[error("cannot reach Prometheus: {0}")]
    Unreachable(String),
    /// TLS failed.
    #[error("cannot trust Prometheus ({0}): check the URL's scheme and host, and the CA file")]
    Untrusted(String),
    /// The whole answer did not come in time.
    #[error("Prometheus did not answer within {0:?}")]
    TimedOut(Duration),
    /// 401 or 403.
    #[error("Prometheus refused us ({0}): check the token or password, and the tenant")]
    Refused(String),
    /// A redirect, which is never followed, since the credentials would go along.
    #[error("Prometheus's URL redirects to {0}: give the URL of the API itself, past any login page")]
    Redirected(String),
    /// 404, or the like.
    #[error(
        "Prometheus's URL has no /api/v1/query below it ({0}): Mimir's ends in /prometheus, and that of a \
         VictoriaMetrics cluster in /select/TENANT/prometheus"
    )]
    WrongPath(String),
    /// Something answered, but not in Prometheus's format.
    #[error("what answers at Prometheus's URL is not Prometheus ({0}): check its port and path")]
    NotPrometheus(String),
    /// The server is overloaded or broken, or did not like the query.
    #[error("Prometheus could not run the query: {0}")]
    Failed(String),
    /// The server answered without some of its stores, and said so.
    #[error("Prometheus's answer may lack series ({0}): check the stores that it reads from")]
    Partial(String),
    /// The answer passed the limit, in MiB.
    #[error("Prometheus's answer is longer than {0} MiB: ask for less")]
    TooLong(usize),
}

impl Error {
    pub(crate) fn of_transport(error: &reqwest::Error, patience: Duration) -> Self {
        if error.is_timeout() {
            return Self::TimedOut(patience);
        }
        let causes = std::iter::successors(Some(error as &dyn std::error::Error), |cause| cause.source());
        let root = causes.skip(1).last().map_or("the request failed".into(), ToString::to_string);
        // rustls's error is wrapped in I/O errors that do not give it up as their source.
        if root.contains("certificate") || root.contains("corrupt message") {
            Self::Untrusted(root)
        } else {
            Self::Unreachable(root)
        }
    }
}

/// The start of a stranger's text, on one line and safe for a terminal.
pub(crate) fn excerpt(text: &str) -> String {
    let plain: String = text.chars().take(240).map(|c| if c.is_control() { ' ' } else { c }).collect();
    plain.split_whitespace().join(" ")
}
