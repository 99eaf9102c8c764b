//! Asks the questions.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use jiff::Timestamp;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue, LOCATION};
use reqwest::redirect::Policy;
use tokio_rustls::rustls::crypto::ring;

use crate::error::excerpt;
use crate::{Access, Address, Error, Series, reply};

const MAX_REPLY_MIB: usize = 32;
/// Read-only proxies may allow only GET, so POST is kept for queries that no URL would hold.
const MAX_GET: usize = 2000;
/// Thanos and VictoriaMetrics would else answer from those of their stores that are up. Others ignore these.
const WHOLE_ANSWERS: [(&str, &str); 2] = [("partial_response", "false"), ("deny_partial_response", "1")];
/// VictoriaMetrics would else move a long range's times to multiples of its step, for its cache.
const EXACT_TIMES: (&str, &str) = ("nocache", "1");

/// A connection to a server that speaks Prometheus's query API. It needs a tokio runtime.
#[derive(Clone)]
pub struct Client {
    api: prometheus_http_query::Client,
    access: Access,
    /// A pipe, as in `<(oc whoami -t)`, can be read only once.
    piped_token: Option<HeaderValue>,
    patience: Duration,
    /// Where it takes partial answers, the first one's warning.
    first_warning: Option<Arc<OnceLock<String>>>,
}

impl Client {
    /// Checks the settings and reads the CA file, but asks nothing yet. Each query may take `patience` in all.
    pub fn new(address: &Address, access: &Access, patience: Duration) -> Result<Self, Error> {
        if address.has_credentials() && access.token_file.is_some() {
            let problem = "give Prometheus a token file or a password in its URL, not both";
            return Err(Error::Setting(problem.into()));
        }
        // It fails only if a provider is there already.
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but it is what kube uses too")]
        let _ = ring::default_provider().install_default();
        let mut http = reqwest::Client::builder()
            .user_agent(concat!("ncclscope/", env!("CARGO_PKG_VERSION")))
            .default_headers(HeaderMap::from_iter(access.tenant()?))
            .redirect(Policy::none())
            .timeout(patience);
        if address.is_loopback() {
            http = http.no_proxy();
        }
        // Plain HTTP must work in an image that has no authorities.
        if let Some(authorities) = access.authorities()?.or((address.0.scheme() == "http").then(Vec::new)) {
            http = http.tls_certs_only(authorities);
        }
        let http = http.build().map_err(|_| {
            Error::Setting("found no usable authority to trust for HTTPS: give Prometheus's CA file".into())
        })?;
        let api = prometheus_http_query::Client::from(http, address.0.as_str())
            .map_err(|error| Error::Setting(error.to_string()))?;
        let is_piped = access.token_file.iter().flat_map(std::fs::metadata).any(|file| !file.is_file());
        let piped_token = if is_piped { access.authorization()? } else { None };
        Ok(Self { api, access: access.clone(), piped_token, patience, first_warning: None })
    }

    /// A client to which an answer that may lack series is no error. Its caller must pass on [`Self::partial`].
    pub fn taking_partial_answers(&self) -> Self {
        Self { first_warning: Some(Arc::default()), ..self.clone() }
    }

    /// The error that the first such answer would have been.
    pub fn partial(&self) -> Option<Error> {
        self.first_warning.as_ref()?.get().cloned().map(Error::Partial)
    }

    /// The value of `query` at a time, or now by the server's clock.
    pub async fn instant(&self, query: &str, at: Option<Timestamp>) -> Result<Vec<Series>, Error> {
        let mut request = self.api.query(query);
        for (name, value) in WHOLE_ANSWERS {
            request = request.query(name, value);
        }
        if let Some(at) = at {
            request = request.at(at.as_second());
        }
        if let Some(token) = self.token()? {
            request = request.header(AUTHORIZATION, token);
        }
        self.read(if query.len() > MAX_GET { request.post_raw().await } else { request.get_raw().await })
            .await
    }

    /// The values of `query` at each `step` from `start` to `end`. Prometheus gives at most 11,000 to a series.
    pub async fn range(
        &self,
        query: &str,
        start: Timestamp,
        end: Timestamp,
        step: Duration,
    ) -> Result<Vec<Series>, Error> {
        let mut request = self.api.query_range(query, start.as_second(), end.as_second(), step.as_secs_f64());
        for (name, value) in WHOLE_ANSWERS.into_iter().chain([EXACT_TIMES]) {
            request = request.query(name, value);
        }
        if let Some(token) = self.token()? {
            request = request.header(AUTHORIZATION, token);
        }
        self.read(if query.len() > MAX_GET { request.post_raw().await } else { request.get_raw().await })
            .await
    }

    fn token(&self) -> Result<Option<HeaderValue>, Error> {
        if self.piped_token.is_some() { Ok(self.piped_token.clone()) } else { self.access.authorization() }
    }

    async fn read(
        &self,
        sent: Result<reqwest::Response, prometheus_http_query::Error>,
    ) -> Result<Vec<Series>, Error> {
        let broken = |error: &reqwest::Error| Error::of_transport(error, self.patience);
        let mut response = sent.map_err(|error| match &error {
            prometheus_http_query::Error::Client(client) if let Some(cause) = client.inner() => broken(cause),
            _ => Error::Unreachable(error.to_string()),
        })?;
        if response.status().is_redirection() {
            let location = response.headers().get(LOCATION).and_then(|location| location.to_str().ok());
            let page = location.and_then(|location| location.split('?').next());
            return Err(Error::Redirected(excerpt(page.unwrap_or("elsewhere"))));
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| broken(&error))? {
            if body.len() + chunk.len() > MAX_REPLY_MIB << 20 {
                return Err(Error::TooLong(MAX_REPLY_MIB));
            }
            body.extend_from_slice(&chunk);
        }
        let reply::Answer { series, warning } = reply::read(response.status(), &body)?;
        match (warning, &self.first_warning) {
            (Some(warning), None) => return Err(Error::Partial(warning)),
            (Some(warning), Some(first)) => _ = first.set(warning),
            (None, _) => {}
        }
        Ok(series)
    }
}
