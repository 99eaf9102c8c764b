//! Where to push and how, by OpenTelemetry's standard variables.

use std::fs::File;
use std::io::Read;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use percent_encoding::percent_decode_str;
use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

const PATH: &str = "/v1/metrics";
/// The certificates themselves, for a pod, whose agent has no files to be pointed at.
const AUTHORITIES_VARIABLE: &str = "NCCLSCOPE_OTLP_AUTHORITIES";
const MAX_PEM_BYTES: u64 = 1 << 20;

/// An OTLP/HTTP collector.
pub struct OtlpEndpoint {
    pub(super) url: Url,
    pub(super) headers: HeaderMap,
    pub(super) compresses: bool,
    /// How long a push may take.
    pub timeout: Duration,
    /// In PEM. With none, the system's are trusted.
    pub(super) authorities: Option<Vec<u8>>,
    /// Our certificate and key, in PEM.
    pub(super) identity: Option<Vec<u8>>,
    pub(super) resource: Vec<(String, String)>,
}

impl OtlpEndpoint {
    /// The one at `address`, or else the one that the variables name, if any. `variable` gives no empty value.
    pub fn find(address: Option<&str>, variable: &dyn Fn(&str) -> Option<String>) -> Result<Option<Self>> {
        let setting = |name: &str| {
            let names = ["OTEL_EXPORTER_OTLP_METRICS_", "OTEL_EXPORTER_OTLP_"]
                .map(|prefix| format!("{prefix}{name}"));
            names.into_iter().find_map(|name| variable(&name).map(|value| (name, value)))
        };
        let is = |name, word| variable(name).is_some_and(|value| value.eq_ignore_ascii_case(word));
        let url = match (address, setting("ENDPOINT")) {
            (Some(address), _) => with_path(url(address)?),
            _ if is("OTEL_SDK_DISABLED", "true") => return Ok(None),
            _ if variable("OTEL_METRICS_EXPORTER").is_some_and(|it| !it.to_lowercase().contains("otlp")) => {
                return Ok(None);
            }
            (None, None) => return Ok(None),
            (None, Some((name, address))) => {
                if let Some((protocol, _)) =
                    setting("PROTOCOL").filter(|(_, it)| it.eq_ignore_ascii_case("grpc"))
                {
                    bail!(
                        "{protocol} is grpc, and we push only over HTTP: give --otlp the collector's port 4318"
                    );
                }
                let url = url(&address).context(name.clone())?;
                if name.contains("METRICS") { url } else { with_path(url) }
            }
        };

        let file = |name| {
            let read = |(name, path): (String, String)| {
                read_pem(&path).with_context(|| format!("{name}: cannot read {path}"))
            };
            setting(name).map(read).transpose()
        };
        let identity = match (file("CLIENT_CERTIFICATE")?, file("CLIENT_KEY")?) {
            (Some(certificate), Some(key)) => Some([certificate, key].join(&b'\n')),
            (None, None) => None,
            _ => bail!("set both OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY"),
        };
        let timeout = setting("TIMEOUT").map(|(name, millis)| {
            millis.parse().map_err(|_| anyhow!("{name}: write a number of milliseconds, such as 10000"))
        });
        let resource = variable("OTEL_RESOURCE_ATTRIBUTES").map(|text| pairs(&text)).transpose();
        let mut resource = resource.context("OTEL_RESOURCE_ATTRIBUTES")?.unwrap_or_default();
        resource.extend(variable("OTEL_SERVICE_NAME").map(|name| ("service.name".into(), name)));
        let headers = setting("HEADERS").map(|(name, text)| headers(&text).context(name));
        Ok(Some(Self {
            url,
            headers: headers.transpose()?.unwrap_or_default(),
            compresses: setting("COMPRESSION").is_some_and(|(_, it)| it.eq_ignore_ascii_case("gzip")),
            // To OpenTelemetry 0 is no limit, but then one lost answer would be the end of all pushes.
            timeout: Duration::from_millis(
                timeout.transpose()?.filter(|&millis| millis > 0).unwrap_or(10_000),
            ),
            authorities: file("CERTIFICATE")?.or(variable(AUTHORITIES_VARIABLE).map(|pem| ascii(pem.into()))),
            identity,
            resource,
        }))
    }

    /// Its address, without a password or a query that may hold one.
    pub fn address(&self) -> String {
        format!("{}{}", self.url.origin().ascii_serialization(), self.url.path())
    }
}

fn read_pem(path: &str) -> Result<Vec<u8>> {
    let mut pem = Vec::new();
    let length = File::open(path)?.take(MAX_PEM_BYTES).read_to_end(&mut pem)?;
    ensure!((length as u64) < MAX_PEM_BYTES, "it has 1 MiB or more, and so is no certificate or key");
    Ok(ascii(pem))
}

/// PEM is ASCII, so the rest is an editor's: a BOM, or UTF-16's zeros.
fn ascii(mut pem: Vec<u8>) -> Vec<u8> {
    pem.retain(|byte| (1..128).contains(byte));
    pem
}

fn url(text: &str) -> Result<Url> {
    const ADVICE: &str = "write the collector's address as in http://collector:4318";
    let text = text.trim();
    let url = if text.contains("://") { Url::parse(text) } else { Url::parse(&format!("http://{text}")) };
    let url = url.map_err(|error| anyhow!("{error}: {ADVICE}"))?;
    ensure!(matches!(url.scheme(), "http" | "https"), "we push only over HTTP or HTTPS: {ADVICE}");
    Ok(url)
}

fn with_path(mut url: Url) -> Url {
    let path = url.path().trim_end_matches('/');
    let path = format!("{}{PATH}", path.strip_suffix(PATH).unwrap_or(path));
    url.set_path(&path);
    url
}

/// Values may be secrets, so no error repeats one.
fn pairs(text: &str) -> Result<Vec<(String, String)>> {
    let decode = |text: &str| percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
    let items = text.split(',').filter(|item| !item.trim().is_empty());
    let pairs = items.map(|item| item.split_once('=').map(|(key, value)| (decode(key), decode(value))));
    pairs.collect::<Option<_>>().context("write it as KEY=VALUE,KEY=VALUE")
}

fn headers(text: &str) -> Result<HeaderMap> {
    let header = |(name, value): (String, String)| {
        Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?))
    };
    pairs(text)?
        .into_iter()
        .map(header)
        .collect::<Option<_>>()
        .context("a name or value is not fit for an HTTP header")
}

#[cfg(test)]
mod tests {
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
    use proptest::prelude::*;

    use super::*;

    /// Names that start with `_` stand for `OTEL_EXPORTER_OTLP_` and the rest.
    fn find(address: Option<&str>, variables: &[(&str, &str)]) -> Result<Option<OtlpEndpoint>> {
        OtlpEndpoint::find(address, &|wanted| {
            let wanted = wanted.trim_start_matches("OTEL_EXPORTER_OTLP");
            variables.iter().find(|(name, _)| *name == wanted).map(|(_, value)| (*value).into())
        })
    }

    #[test]
    fn an_address_is_taken_as_people_type_it_and_shown_without_secrets() {
        for typed in ["c:4318", " http://c:4318/ ", "HTTP://c:4318/v1/metrics/", "http://me:pw@c:4318?key=k"]
        {
            assert_eq!(find(Some(typed), &[]).unwrap().unwrap().address(), "http://c:4318/v1/metrics");
        }
    }

    #[test]
    fn the_flag_comes_before_the_variable_for_metrics_and_that_before_the_general_one() {
        let address = |flag, variables: &[_]| find(flag, variables).unwrap().map(|it| it.address());
        let (general, own) = (("_ENDPOINT", "https://a/otlp"), ("_METRICS_ENDPOINT", "https://b/in"));
        assert_eq!(address(None, &[general]).unwrap(), "https://a/otlp/v1/metrics");
        assert_eq!(address(None, &[general, own]).unwrap(), "https://b/in");
        assert_eq!(
            address(Some("c"), &[general, own, ("_PROTOCOL", "grpc")]).unwrap(),
            "http://c/v1/metrics"
        );
        for off in [("OTEL_SDK_DISABLED", "True"), ("OTEL_METRICS_EXPORTER", "none")] {
            assert_eq!(address(None, &[general, off]), None);
        }
    }

    #[test]
    fn a_bad_setting_is_named_and_its_value_is_not_shown() {
        for (name, value, words) in [
            ("_HEADERS", "s3cret", "OTEL_EXPORTER_OTLP_HEADERS: write it as KEY=VALUE"),
            ("_HEADERS", "a=s3cret%0D%0Ab: c", "not fit for an HTTP header"),
            ("_TIMEOUT", "5s", "OTEL_EXPORTER_OTLP_TIMEOUT: write a number of milliseconds"),
            ("_PROTOCOL", "grpc", "we push only over HTTP"),
            ("_METRICS_ENDPOINT", "grpc://s3cret@c", "only over HTTP or HTTPS"),
            ("_CERTIFICATE", "/no/such/file", "cannot read /no/such/file"),
            ("_CERTIFICATE", "/dev/zero", "it has 1 MiB or more"),
        ] {
            let error = format!("{:#}", find(None, &[("_ENDPOINT", "c"), (name, value)]).err().unwrap());
            assert!(error.contains(words) && !error.contains("s3cret"), "{error}");
        }
    }

    #[test]
    fn a_certificate_is_the_same_however_it_was_saved() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for saved in [&b"\xef\xbb\xbfok"[..], b"\xff\xfeo\0k\0"] {
            std::fs::write(&file, saved).unwrap();
            let collector = find(Some("c"), &[("_CERTIFICATE", file.path().to_str().unwrap())]);
            assert_eq!(collector.unwrap().unwrap().authorities.unwrap(), b"ok");
        }
    }

    proptest! {
        #![proptest_config(crate::export::seeded())]

        #[test]
        fn encoded_pairs_come_back_whatever_they_hold(given in prop::collection::vec((".+", ".*"), 0..4)) {
            let encode = |text| utf8_percent_encode(text, NON_ALPHANUMERIC);
            let text = given.iter().map(|(key, value)| format!(" {} = {},", encode(key), encode(value)));
            prop_assert_eq!(&pairs(&text.collect::<String>()).unwrap(), &given);
        }

        #[test]
        fn any_value_gives_a_collector_or_an_error_that_names_its_variable_and_no_secret(
            name in "_(METRICS_)?(ENDPOINT|HEADERS|TIMEOUT|COMPRESSION|PROTOCOL)",
            value in r"(https?://|a=|me:)?s3cret[-=,%:/@\[\]0-9 \né]{0,8}",
        ) {
            if let Err(error) = find(None, &[(&name, &value), ("_ENDPOINT", "c")]) {
                let words = format!("{error:#}");
                prop_assert!(words.contains(&name) && !words.contains("s3cret"), "{words}");
            }
        }
    }
}
