//! TLS between holders of one secret. Both ends derive the same key and certificate from it, and trust no other.
//!
//! A challenge and a response would not do: another user can take a port first, and relay them.

use std::fmt;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rcgen::{CertificateParams, KeyPair};
use ring::hmac;
use ring::rand::{SystemRandom, generate};
use serde::{Deserialize, Serialize};
use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::version::TLS13;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

/// The variable that holds the secret of tasks that meet at a given address.
pub const SECRET_VARIABLE: &str = "NCCLSCOPE_SECRET";
pub(crate) const SERVER_NAME: &str = "ncclscope.invalid";
/// Whoever connects sees the certificate, and can try guesses against it at leisure.
const MIN_LENGTH: usize = 16;
/// What precedes the seed in an Ed25519 key in PKCS #8 (RFC 8410).
const KEY_PREFIX: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

/// What the tasks of one job share. It never crosses the wire.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Secret(String);

impl Secret {
    /// From [`SECRET_VARIABLE`].
    pub fn given(variables: crate::Variables<'_>) -> Result<Self> {
        const HOW: &str = "Give every node the same one, such as the output of `openssl rand -hex 16`";
        let text = variables(SECRET_VARIABLE)
            .with_context(|| format!("--rendezvous needs a secret in {SECRET_VARIABLE}. {HOW}"))?;
        let text = text.trim_start_matches('\u{feff}').trim();
        ensure!(text.len() >= MIN_LENGTH, "{SECRET_VARIABLE} has under {MIN_LENGTH} characters. {HOW}");
        Ok(Self(text.into()))
    }

    /// 128 random bits.
    pub fn generate() -> Self {
        let random = generate(&SystemRandom::new()).expect("Linux has a source of randomness");
        Self(format!("{:032x}", u128::from_le_bytes(random.expose())))
    }

    /// Another secret, for another protocol. It does not give this one away.
    pub fn derive(&self, purpose: &str) -> String {
        ncclscope_server::token::derive(self.0.as_bytes(), &[purpose])
    }

    pub(crate) fn acceptor(&self) -> Result<TlsAcceptor> {
        let (roots, chain, key) = self.identity()?;
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), crypto()).build()?;
        let config = ServerConfig::builder_with_provider(crypto()).with_protocol_versions(&[&TLS13])?;
        let mut config = config.with_client_cert_verifier(verifier).with_single_cert(chain, key)?;
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config).into())
    }

    pub(crate) fn connector(&self) -> Result<TlsConnector> {
        let (roots, chain, key) = self.identity()?;
        let config = ClientConfig::builder_with_provider(crypto()).with_protocol_versions(&[&TLS13])?;
        Ok(Arc::new(config.with_root_certificates(roots).with_client_auth_cert(chain, key)?).into())
    }

    fn identity(&self) -> Result<(RootCertStore, Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
        let seed = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, self.0.as_bytes()), b"ncclscope rendezvous");
        let key = PrivateKeyDer::Pkcs8([&KEY_PREFIX, seed.as_ref()].concat().into());
        let certificate =
            CertificateParams::new([SERVER_NAME.into()])?.self_signed(&KeyPair::try_from(&key)?)?;
        let mut roots = RootCertStore::empty();
        roots.add(certificate.der().clone())?;
        Ok((roots, vec![certificate.into()], key))
    }
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but it is what kube uses too")]
fn crypto() -> Arc<CryptoProvider> {
    tokio_rustls::rustls::crypto::ring::default_provider().into()
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::duplex;

    use super::*;

    async fn is_admitted(listener: &Secret, caller: TlsConnector) -> bool {
        let (near, far) = duplex(1 << 16);
        let calling = caller.connect(SERVER_NAME.try_into().unwrap(), near);
        tokio::join!(listener.acceptor().unwrap().accept(far), calling).0.is_ok()
    }

    #[tokio::test]
    async fn a_caller_that_trusts_the_listener_must_still_hold_the_secret() {
        let ours = Secret::generate();
        assert!(is_admitted(&ours, ours.connector().unwrap()).await);

        let trusting = || {
            ClientConfig::builder_with_provider(crypto())
                .with_protocol_versions(&[&TLS13])
                .unwrap()
                .with_root_certificates(ours.identity().unwrap().0)
        };
        let (_, chain, key) = Secret::generate().identity().unwrap();
        for stranger in
            [trusting().with_no_client_auth(), trusting().with_client_auth_cert(chain, key).unwrap()]
        {
            assert!(!is_admitted(&ours, Arc::new(stranger).into()).await);
        }
    }
}
