//! What an HTTP answer means.

use std::collections::BTreeMap;

use prometheus_http_query::response::{Data, PromqlResult, Sample};
use reqwest::StatusCode;
use serde::Deserialize;

use crate::error::{Error, excerpt};

/// One series of an answer.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Series {
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// Unix seconds and values, oldest first. An instant query gives one.
    pub samples: Vec<(f64, f64)>,
}

impl Series {
    /// As in PromQL, a missing label is empty.
    pub fn label(&self, name: &str) -> &str {
        self.labels.get(name).map_or("", String::as_str)
    }

    /// The latest value, or NaN.
    pub fn value(&self) -> f64 {
        self.samples.last().map_or(f64::NAN, |&(_, value)| value)
    }

    fn new(labels: impl IntoIterator<Item = (String, String)>, samples: &[Sample]) -> Self {
        let samples = samples.iter().map(|sample| (sample.timestamp(), sample.value())).collect();
        Self { labels: labels.into_iter().collect(), samples }
    }
}

/// prometheus-http-query's own envelope is private, and fails on VictoriaMetrics's kinds of error.
#[derive(Deserialize)]
#[serde(tag = "status", rename_all = "lowercase")]
enum Reply {
    Success { data: PromqlResult },
    Error { error: String },
}

pub(crate) fn read(status: StatusCode, body: &[u8]) -> Result<Vec<Series>, Error> {
    let start = String::from_utf8_lossy(&body[..body.len().min(1024)]);
    let said = || match excerpt(&start) {
        text if text.is_empty() => status.to_string(),
        text if text.starts_with('<') => format!("{status}, with a web page"),
        text => format!("{status}: {text}"),
    };
    match (status.as_u16(), serde_json::from_slice(body)) {
        (401 | 403 | 407, _) => Err(Error::Refused(said())),
        (404 | 405, _) => Err(Error::WrongPath(status.to_string())),
        (_, Ok(Reply::Success { data })) => Ok(series(data.into_inner().0)),
        (_, Ok(Reply::Error { error })) => Err(Error::Failed(excerpt(&error))),
        // VictoriaMetrics answers 400 where others answer 404.
        (400, _) if start.contains("unsupported path") => Err(Error::WrongPath(status.to_string())),
        (200..300, _) => Err(Error::NotPrometheus(said())),
        _ => Err(Error::Failed(said())),
    }
}

fn series(data: Data) -> Vec<Series> {
    match data {
        Data::Scalar(sample) => vec![Series::new([], &[sample])],
        Data::Vector(all) => (all.into_iter().map(|one| one.into_inner()))
            .map(|(labels, sample)| Series::new(labels, &[sample]))
            .collect(),
        Data::Matrix(all) => (all.into_iter().map(|one| one.into_inner()))
            .map(|(labels, samples)| Series::new(labels, &samples))
            .collect(),
    }
}
