//! What an HTTP answer means.

use std::collections::BTreeMap;

use prometheus_http_query::response::{InstantVector, RangeVector, Sample};
use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::value::RawValue;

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

/// prometheus-http-query's own envelope is private, holds a whole answer in memory several times over, and fails on
/// VictoriaMetrics's kinds of error.
#[derive(Deserialize)]
struct Envelope<'a> {
    status: QueryStatus,
    #[serde(borrow)]
    data: Option<QueryData<'a>>,
    error: Option<String>,
    warnings: Option<Vec<String>>,
    /// VictoriaMetrics's.
    #[serde(rename = "isPartial")]
    is_partial: Option<bool>,
}

/// An answer that could be read.
#[derive(Debug)]
pub(crate) struct Answer {
    pub series: Vec<Series>,
    /// Why some may be missing.
    pub warning: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum QueryStatus {
    Success,
    Error,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct QueryData<'a> {
    result_type: String,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
}

pub(crate) fn read(status: StatusCode, body: &[u8]) -> Result<Answer, Error> {
    let start = String::from_utf8_lossy(&body[..body.len().min(1024)]);
    let said = || match excerpt(&start) {
        text if text.is_empty() => status.to_string(),
        text if text.starts_with('<') => format!("{status}, with a web page"),
        text => format!("{status}: {text}"),
    };
    match (status.as_u16(), serde_json::from_slice(body)) {
        (401 | 403 | 407, _) => Err(Error::Refused(said())),
        (404 | 405, _) => Err(Error::WrongPath(status.to_string())),
        (_, Ok(Envelope { status: QueryStatus::Success, data: Some(data), warnings, is_partial, .. })) => {
            // Those that begin so are about the query, such as a rate of what may be no counter.
            let warning = warnings.iter().flatten().find(|text| !text.starts_with("PromQL "));
            let partial = (is_partial == Some(true)).then(|| "some storage nodes did not answer".into());
            let series = data.series().ok_or_else(|| Error::NotPrometheus(said()))?;
            Ok(Answer { series, warning: warning.map(|text| excerpt(text)).or(partial) })
        }
        (_, Ok(Envelope { error: Some(error), .. })) => Err(Error::Failed(excerpt(&error))),
        // VictoriaMetrics answers 400 where others answer 404.
        (400, _) if start.contains("unsupported path") => Err(Error::WrongPath(status.to_string())),
        (200..300, _) => Err(Error::NotPrometheus(said())),
        _ => Err(Error::Failed(said())),
    }
}

impl QueryData<'_> {
    fn series(&self) -> Option<Vec<Series>> {
        // Some servers write an empty list as `null`.
        let Some(result) = self.result.map(RawValue::get) else { return Some(Vec::new()) };
        Some(match &*self.result_type {
            "scalar" => vec![Series::new([], &[serde_json::from_str(result).ok()?])],
            "vector" => (serde_json::from_str::<Vec<_>>(result).ok()?.into_iter())
                .map(InstantVector::into_inner)
                .map(|(labels, sample)| Series::new(labels, &[sample]))
                .collect(),
            _ => (serde_json::from_str::<Vec<_>>(result).ok()?.into_iter())
                .map(RangeVector::into_inner)
                .map(|(labels, samples)| Series::new(labels, &samples))
                .collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const MATRIX: &str = r#"{"status":"success","data":{"resultType":"matrix","result":[{"metric":{"a":"b"},"values":[[1,"2"],[3,"NaN"]]}]}}"#;

    #[test]
    fn each_servers_way_to_say_nothing_is_an_empty_answer() {
        for data in [
            r#"{"resultType":"vector","result":[],"stats":{"of":"another shape"},"analysis":{}}"#,
            r#"{"resultType":"matrix","result":null}"#,
            r#"{"resultType":"","result":[]}"#,
        ] {
            let body = format!(r#"{{"status":"success","isPartial":false,"data":{data},"infos":["a"]}}"#);
            assert_eq!(read(StatusCode::OK, body.as_bytes()).unwrap().series, [], "{data}");
        }
    }

    #[test]
    fn deep_nesting_is_refused() {
        let body = MATRIX.replace(r#"[1,"2"]"#, &("[".repeat(100_000) + &"]".repeat(100_000)));
        assert!(matches!(read(StatusCode::OK, body.as_bytes()), Err(Error::NotPrometheus(_))));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_answer_that_is_cut_short_is_never_taken_for_a_whole_one(length in 0..MATRIX.len()) {
            prop_assert!(read(StatusCode::OK, &MATRIX.as_bytes()[..length]).is_err());
        }

        #[test]
        fn a_damaged_answer_gives_its_series_or_a_short_plain_error(
            status in 200..600_u16,
            at in 0..MATRIX.len(),
            noise in prop::collection::vec(any::<u8>(), 0..400),
        ) {
            let body = [&MATRIX.as_bytes()[..at], &noise, &MATRIX.as_bytes()[at..]].concat();
            match read(StatusCode::from_u16(status).unwrap(), &body).map_err(|error| error.to_string()) {
                Ok(answer) => prop_assert!(answer.series.len() <= 1),
                Err(words) => prop_assert!(words.chars().count() < 450 && !words.contains(char::is_control)),
            }
        }
    }
}
