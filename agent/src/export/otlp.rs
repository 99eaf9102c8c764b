//! Pushes a page over OTLP/HTTP, as protobuf. Names keep Prometheus's spelling and have no unit, so that every
//! store ends up with the names that a scrape gives.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::IpAddr;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow};
use flate2::Compression;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use ncclscope_metrics::{Labels, Metric, MetricSet, MetricType, Value};
use opentelemetry_proto::tonic::collector::metrics::v1::{
    ExportMetricsServiceRequest, ExportMetricsServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1 as otlp;
use opentelemetry_proto::tonic::resource::v1::Resource;
use prost::Message;
use reqwest::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, RETRY_AFTER};
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, Identity};

use super::OtlpEndpoint;
use super::retry::{PushError, Retry};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const GRPC_PORT: u16 = 4317;

pub(super) struct Pusher {
    collector: OtlpEndpoint,
    client: Client,
    resource: Resource,
    began_at: u64,
}

impl Pusher {
    pub(super) fn new(collector: OtlpEndpoint, labels: &Labels) -> Result<Self> {
        let labels = BTreeMap::from_iter(labels.pairs());
        let instance = labels.get("pod").or(labels.get("node")).map(|name| ("service.instance.id", *name));
        let own = [("service.name", "ncclscope"), ("service.version", VERSION)].into_iter().chain(instance);
        let theirs = collector.resource.iter().map(|(key, value)| (&**key, &**value));
        let resource = Resource {
            attributes: attributes(BTreeMap::from_iter(own.chain(theirs))),
            ..Resource::default()
        };
        Ok(Self { client: client(&collector)?, collector, resource, began_at: unix_nanos() })
    }

    pub(super) async fn push(&self, page: &MetricSet) -> Result<(), PushError> {
        let hint = if self.collector.url.port() == Some(GRPC_PORT) { " (gRPC's port: try 4318)" } else { "" };
        self.post(page).await.map_err(|PushError { error, retry }| {
            let error = error.context(format!("cannot push metrics to {}{hint}", self.collector.address()));
            PushError { error, retry }
        })
    }

    async fn post(&self, page: &MetricSet) -> Result<(), PushError> {
        let mut body = self.request(page).encode_to_vec();
        let mut request =
            self.client.post(self.collector.url.clone()).header(CONTENT_TYPE, "application/x-protobuf");
        if self.collector.compresses {
            let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
            gzip.write_all(&body)?;
            (body, request) = (gzip.finish()?, request.header(CONTENT_ENCODING, "gzip"));
        }
        let unheard =
            |error: reqwest::Error| PushError { error: error.without_url().into(), retry: Retry::SOON };
        let mut response = request.body(body).send().await.map_err(unheard)?;
        // A real answer is a few bytes, so the first piece is all that is read.
        let start = response.chunk().await.ok().flatten().unwrap_or_default();
        judge(response.status().as_u16(), response.headers(), &start)
    }

    fn request(&self, page: &MetricSet) -> ExportMetricsServiceRequest {
        let scope = |name: &str, version: &str| otlp::ScopeMetrics {
            scope: Some(InstrumentationScope {
                name: name.into(),
                version: version.into(),
                ..Default::default()
            }),
            ..Default::default()
        };
        // Only Mosaic's metrics have other names in OTLP, and they keep its scope too.
        let (mut scopes, span) = (
            vec![scope("ncclscope", VERSION), scope("nccl_profiler", "1.0.0")],
            (self.began_at, unix_nanos()),
        );
        for (metric, series) in page.metrics() {
            scopes[usize::from(metric.otlp.is_some())].metrics.push(convert(metric, series, span));
        }
        scopes.retain(|scope| !scope.metrics.is_empty());
        let resource = Some(self.resource.clone());
        let metrics = otlp::ResourceMetrics { resource, scope_metrics: scopes, ..Default::default() };
        ExportMetricsServiceRequest { resource_metrics: vec![metrics] }
    }
}

/// In a pod a tenant chooses the address, so nothing of the answer but numbers goes into the log.
fn judge(status: u16, headers: &HeaderMap, body: &[u8]) -> Result<(), PushError> {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let advice = match status {
        200..300 if header(CONTENT_TYPE).starts_with("text/html") => " with a web page: check the address",
        200..300 => {
            let part = ExportMetricsServiceResponse::decode(body).ok().and_then(|it| it.partial_success);
            return match part.map_or(0, |part| part.rejected_data_points) {
                0 => Ok(()),
                rejected => Err(anyhow!("it rejected {rejected} data points: its log says why").into()),
            };
        }
        429 | 502..=504 => {
            let retry = Retry::as_asked(header(RETRY_AFTER), Timestamp::now());
            return Err(PushError { error: anyhow!("it answered {status}: it is busy or down"), retry });
        }
        401 | 403 => ": check the credentials in the headers",
        300..=399 | 404 | 405 => ": check the address's path",
        413 => ": raise its limit on a request's size, or export fewer profilers' metrics",
        _ => ": its log says why",
    };
    Err(anyhow!("it answered {status}{advice}").into())
}

fn client(collector: &OtlpEndpoint) -> Result<Client> {
    // It fails only if a provider is there already.
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but it is what kube uses too")]
    let _ = tokio_rustls::rustls::crypto::ring::default_provider().install_default();
    let mut client = Client::builder()
        .user_agent(format!("ncclscope/{VERSION}"))
        .default_headers(collector.headers.clone())
        .redirect(Policy::none())
        .timeout(collector.timeout);
    let host = collector.url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    if host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback()) {
        client = client.no_proxy();
    }
    if collector.url.scheme() == "http" {
        // It must work in an image that has no authorities.
        return Ok(client.tls_certs_only([]).build()?);
    }
    if let Some(pem) = &collector.authorities {
        let authorities = Certificate::from_pem_bundle(pem).ok().filter(|it| !it.is_empty());
        client =
            client.tls_certs_only(authorities.context("the collector's CA holds no certificate in PEM")?);
    }
    if let Some(pem) = &collector.identity {
        let identity = Identity::from_pem(pem);
        client = client.identity(identity.context("the client's certificate and key must be in PEM")?);
    }
    client.build().context(
        "cannot set up HTTPS to the collector: give its CA in OTEL_EXPORTER_OTLP_CERTIFICATE, or in a profile's otlp.caBundle",
    )
}

fn convert<'a>(
    metric: Metric,
    series: impl Iterator<Item = (Vec<(&'static str, &'a str)>, &'a Value)>,
    (start_time_unix_nano, time_unix_nano): (u64, u64),
) -> otlp::Metric {
    let (mut numbers, mut histograms) = (Vec::new(), Vec::new());
    for (labels, value) in series {
        let attributes = attributes(labels);
        match value {
            Value::Number(number) => numbers.push(otlp::NumberDataPoint {
                attributes,
                start_time_unix_nano,
                time_unix_nano,
                value: Some(otlp::number_data_point::Value::AsDouble(*number)),
                ..Default::default()
            }),
            Value::Histogram(histogram) => histograms.push(otlp::HistogramDataPoint {
                attributes,
                start_time_unix_nano,
                time_unix_nano,
                count: histogram.counts.iter().sum(),
                sum: Some(histogram.sum),
                bucket_counts: histogram.counts.clone(),
                explicit_bounds: histogram.bounds.into(),
                ..Default::default()
            }),
        }
    }
    let aggregation_temporality = otlp::AggregationTemporality::Cumulative.into();
    let data = match metric.kind {
        MetricType::Gauge => otlp::metric::Data::Gauge(otlp::Gauge { data_points: numbers }),
        MetricType::Counter => otlp::metric::Data::Sum(otlp::Sum {
            data_points: numbers,
            aggregation_temporality,
            is_monotonic: true,
        }),
        MetricType::Histogram => otlp::metric::Data::Histogram(otlp::Histogram {
            data_points: histograms,
            aggregation_temporality,
        }),
    };
    let (name, unit) = metric.otlp.unwrap_or((metric.name, ""));
    let (name, description, unit) = (name.into(), metric.help.into(), unit.into());
    otlp::Metric { name, description, unit, data: Some(data), ..Default::default() }
}

fn attributes<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Vec<KeyValue> {
    let attribute = |(key, value): (&str, &str)| KeyValue {
        key: key.into(),
        value: Some(AnyValue { value: Some(any_value::Value::StringValue(value.into())) }),
        ..Default::default()
    };
    pairs.into_iter().map(attribute).collect()
}

fn unix_nanos() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsPartialSuccess;

    use super::*;

    #[test]
    fn only_a_busy_collector_is_asked_again_and_only_a_collectors_yes_is_success() {
        let gist = |status, (name, value), rejected_data_points| {
            let part = ExportMetricsPartialSuccess { rejected_data_points, error_message: "\x1b[2J".into() };
            let body = ExportMetricsServiceResponse { partial_success: Some(part) }.encode_to_vec();
            let headers = HeaderMap::from_iter([(name, str::parse(value).unwrap())]);
            judge(status, &headers, &body).err().map(|it| (it.error.to_string(), it.retry))
        };
        let (later, next) = (Retry::After(Duration::from_secs(7)), Retry::WithTheNextPage);
        assert_eq!(gist(200, (CONTENT_TYPE, "application/x-protobuf"), 0), None);
        for (status, header, words, retry) in [
            (200, (CONTENT_TYPE, "application/x-protobuf"), "it rejected 3 data points", next),
            (200, (CONTENT_TYPE, "text/html; charset=utf-8"), "it answered 200 with a web page", next),
            (429, (RETRY_AFTER, "7"), "it answered 429", later),
            (502, (CONTENT_TYPE, "text/html"), "it answered 502", Retry::SOON),
            (500, (RETRY_AFTER, "7"), "it answered 500", next),
            (400, (RETRY_AFTER, "7"), "it answered 400", next),
        ] {
            let (said, when) = gist(status, header, 3).unwrap();
            assert!(said.starts_with(words) && when == retry, "{said}, {when:?}");
        }
    }
}
