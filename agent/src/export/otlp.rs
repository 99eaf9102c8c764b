//! Pushes a page over OTLP/HTTP, as protobuf. Names keep Prometheus's spelling and have no unit, so that every
//! store ends up with the names that a scrape gives.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::IpAddr;
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use ncclscope_metrics::{Kind, Labels, Metric, Page, Value};
use opentelemetry_proto::tonic::collector::metrics::v1::{
    ExportMetricsServiceRequest, ExportMetricsServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1 as otlp;
use opentelemetry_proto::tonic::resource::v1::Resource;
use prost::Message;
use reqwest::header::{CONTENT_ENCODING, CONTENT_TYPE};
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, Identity};

use super::Collector;

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub(super) struct Pusher {
    collector: Collector,
    client: Client,
    resource: Resource,
    began_at: u64,
}

impl Pusher {
    pub(super) fn new(collector: Collector, labels: &Labels) -> Result<Self> {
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

    pub(super) async fn push(&self, page: &Page) -> Result<()> {
        self.post(page).await.with_context(|| format!("cannot push metrics to {}", self.collector.address()))
    }

    /// In a pod a tenant chooses the address, so nothing of the answer but numbers goes into the log.
    async fn post(&self, page: &Page) -> Result<()> {
        let mut body = self.request(page).encode_to_vec();
        let mut request =
            self.client.post(self.collector.url.clone()).header(CONTENT_TYPE, "application/x-protobuf");
        if self.collector.compresses {
            let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
            gzip.write_all(&body)?;
            (body, request) = (gzip.finish()?, request.header(CONTENT_ENCODING, "gzip"));
        }
        let mut response = request.body(body).send().await.map_err(reqwest::Error::without_url)?;
        match response.status().as_u16() {
            200..300 => {}
            status @ (401 | 403) => bail!("it answered {status}: check the credentials in the headers"),
            status @ (300..=399 | 404 | 405) => bail!("it answered {status}: check the address's path"),
            status => bail!("it answered {status}"),
        }
        // A real answer is a few bytes, so the first piece is all that is read.
        let answer = response
            .chunk()
            .await
            .ok()
            .flatten()
            .and_then(|it| ExportMetricsServiceResponse::decode(it).ok());
        let rejected =
            answer.and_then(|answer| answer.partial_success).map_or(0, |it| it.rejected_data_points);
        ensure!(rejected == 0, "it rejected {rejected} data points");
        Ok(())
    }

    fn request(&self, page: &Page) -> ExportMetricsServiceRequest {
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

fn client(collector: &Collector) -> Result<Client> {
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
        let authorities = Certificate::from_pem_bundle(without_bom(pem)).ok().filter(|it| !it.is_empty());
        client =
            client.tls_certs_only(authorities.context("the collector's CA holds no certificate in PEM")?);
    }
    if let Some(pem) = &collector.identity {
        let identity = Identity::from_pem(without_bom(pem));
        client = client.identity(identity.context("the client's certificate and key must be in PEM")?);
    }
    client.build().context(
        "cannot set up HTTPS to the collector: give its CA in OTEL_EXPORTER_OTLP_CERTIFICATE, or in a profile's otlp.caBundle",
    )
}

fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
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
        Kind::Gauge => otlp::metric::Data::Gauge(otlp::Gauge { data_points: numbers }),
        Kind::Counter => otlp::metric::Data::Sum(otlp::Sum {
            data_points: numbers,
            aggregation_temporality,
            is_monotonic: true,
        }),
        Kind::Histogram => otlp::metric::Data::Histogram(otlp::Histogram {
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
