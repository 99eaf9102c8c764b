//! Who may have the metrics: see [`ncclscope_server::token`].

use axum::http::{HeaderMap, Uri};
use ncclscope_server::token;

/// Who may scrape an agent.
#[derive(Clone)]
pub enum Scrapers {
    /// Whoever can reach it.
    Anyone,
    /// Whoever shows one of these tokens. With none, that is nobody.
    Holding(Vec<String>),
}

impl Scrapers {
    /// Whoever has the token of a pod's job, or the pod's own.
    pub fn of_pod(job_token: Option<&str>, pod_uid: &str) -> Self {
        // Anyone could derive a pod's token from an empty one.
        let job_token = job_token.into_iter().filter(|token| !token.trim().is_empty());
        Self::Holding(job_token.flat_map(|job| [job.into(), token::of_pod(job, pod_uid)]).collect())
    }

    /// A refusal says how to get access, and nothing of the job.
    pub(crate) fn admit(&self, uri: &Uri, headers: &HeaderMap) -> Result<(), String> {
        let Self::Holding(tokens) = self else { return Ok(()) };
        let (variable, parameter) = (token::VARIABLE, token::PARAMETER);
        let mut shown = token::in_query(uri).chain(token::bearer(headers).map(Into::into));
        if shown.any(|shown| tokens.iter().any(|token| token::matches(&shown, token))) {
            Ok(())
        } else if tokens.is_empty() {
            Err(format!(
                "this agent has no token, so nobody can scrape it: create the pod again while the webhook works, \
                 or set {variable} in the agent's container\n"
            ))
        } else {
            Err(format!(
                "send the value of {variable} in this agent's container, as a bearer token or as ?{parameter}=. \
                 The operator's PodMonitors and service discovery do so\n"
            ))
        }
    }
}

#[cfg(test)]
mod tests {
    use axum::http::header::AUTHORIZATION;

    use super::*;

    fn ask(scrapers: &Scrapers, query: &str) -> Result<(), String> {
        scrapers.admit(&format!("/metrics?{query}").parse().unwrap(), &HeaderMap::new())
    }

    #[test]
    fn the_jobs_token_or_the_pods_own_opens_the_metrics() {
        let scrapers = Scrapers::of_pod(Some("ours"), "uid");
        for query in
            ["token=ours", "token=newer&token=ours", &format!("token={}", token::of_pod("ours", "uid"))]
        {
            assert_eq!(ask(&scrapers, query), Ok(()), "{query}");
        }
        let bearer = HeaderMap::from_iter([(AUTHORIZATION, "Bearer ours".parse().unwrap())]);
        assert_eq!(scrapers.admit(&Uri::from_static("/metrics"), &bearer), Ok(()));
    }

    #[test]
    fn another_jobs_or_pods_token_is_refused_with_the_way_to_get_one() {
        let scrapers = Scrapers::of_pod(Some("ours"), "uid");
        for shown in ["", "theirs", &token::of_pod("ours", "neighbour"), &token::of_pod("theirs", "uid")] {
            let refusal = ask(&scrapers, &format!("token={shown}")).unwrap_err();
            assert!(refusal.starts_with("send the value of NCCLSCOPE_METRICS_TOKEN"), "{refusal}");
        }
    }

    #[test]
    fn a_pod_with_no_token_or_an_empty_one_admits_nobody() {
        for job_token in [None, Some(""), Some(" \n")] {
            let query = format!("token=&token={}", token::of_pod("", "uid"));
            assert!(ask(&Scrapers::of_pod(job_token, "uid"), &query).unwrap_err().contains("has no token"));
        }
    }
}
