//! The webhook's certificate, made by the operator so that the chart renders the same bytes every time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use k8s_openapi::ByteString;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
};
use tokio_rustls::rustls::client::WebPkiServerVerifier;
use tokio_rustls::rustls::client::danger::ServerCertVerifier;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use tokio_rustls::rustls::{RootCertStore, ServerConfig};

const DAY: Duration = Duration::from_secs(24 * 3600);
const LIFETIME: Duration = DAY.saturating_mul(365);
const RENEW_WITHIN: Duration = DAY.saturating_mul(30);

/// In PEM, under the keys that a Secret of type kubernetes.io/tls has.
pub(super) type SecretData = BTreeMap<String, ByteString>;

/// A certificate that is fit to serve.
pub(super) struct Identity {
    pub server: Arc<ServerConfig>,
    pub authority: ByteString,
}

impl Identity {
    /// Checks `data` as the API server would, both now and some weeks from now.
    pub(super) fn load(data: &SecretData, host: &str, now: Timestamp) -> anyhow::Result<Self> {
        let pem = |key: &str| data.get(key).with_context(|| format!("it has no {key}"));
        let authority = pem("ca.crt")?.clone();
        let certificate = CertificateDer::from_pem_slice(&pem("tls.crt")?.0)?;

        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&authority.0).flatten());
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), crypto()).build()?;
        for time in [now, now + RENEW_WITHIN] {
            let time = UnixTime::since_unix_epoch(time.as_duration().unsigned_abs());
            verifier.verify_server_cert(&certificate, &[], &host.try_into()?, &[], time)?;
        }
        Ok(Self { server: server(data)?, authority })
    }
}

/// Serves what `data` holds, whoever issued it.
pub(super) fn server(data: &SecretData) -> anyhow::Result<Arc<ServerConfig>> {
    let pem = |key: &str| data.get(key).with_context(|| format!("it has no {key}"));
    let chain = CertificateDer::pem_slice_iter(&pem("tls.crt")?.0).collect::<Result<_, _>>()?;
    let server = ServerConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::from_pem_slice(&pem("tls.key")?.0)?)?;
    Ok(server.into())
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but it is what kube uses too")]
fn crypto() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

/// A new authority, and a certificate from it. The authority's key is thrown away.
pub(super) fn issue(host: &str, now: Timestamp) -> anyhow::Result<SecretData> {
    let parameters = |name: &str, hosts: Vec<String>| {
        let time = |at: Timestamp| rcgen::date_time_ymd(1970, 1, 1) + at.as_duration().unsigned_abs();
        let mut parameters = CertificateParams::new(hosts)?;
        parameters.distinguished_name.push(DnType::CommonName, name);
        // The API server's clock may be behind ours.
        (parameters.not_before, parameters.not_after) = (time(now - DAY), time(now + LIFETIME));
        anyhow::Ok(parameters)
    };
    let mut authority = parameters("ncclscope authority", Vec::new())?;
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

    let mut server = parameters("ncclscope webhook", vec![host.into()])?;
    server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let key = KeyPair::generate()?;
    let certificate = server.signed_by(&key, &authority)?;

    let files =
        [("ca.crt", authority.pem()), ("tls.crt", certificate.pem()), ("tls.key", key.serialize_pem())];
    Ok(files.into_iter().map(|(name, pem)| (name.into(), ByteString(pem.into_bytes()))).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::at;

    const HOST: &str = "ncclscope.ncclscope.svc";

    #[test]
    fn a_certificate_serves_until_shortly_before_it_expires() {
        let data = issue(HOST, at(0)).unwrap();
        assert!(Identity::load(&data, HOST, at(0)).is_ok());
        assert!(Identity::load(&data, HOST, at(0) + (LIFETIME - RENEW_WITHIN - DAY)).is_ok());
        assert!(Identity::load(&data, HOST, at(0) + (LIFETIME - DAY)).is_err());
    }

    #[test]
    fn a_certificate_that_the_api_server_would_refuse_is_not_served() {
        let (data, other) = (issue(HOST, at(0)).unwrap(), issue(HOST, at(0)).unwrap());
        assert!(Identity::load(&data, "renamed.ncclscope.svc", at(0)).is_err());
        assert!(Identity::load(&SecretData::new(), HOST, at(0)).is_err());
        for (key, pem) in other {
            let mut mixed = data.clone();
            mixed.insert(key.clone(), pem);
            assert!(Identity::load(&mixed, HOST, at(0)).is_err(), "another's {key}");
        }
    }
}
