//! The keys by which the operator proves itself to agents: see [`ncclscope_protocol::proof`]. A pod trusts the key
//! that it was injected with for as long as it runs, so these do not change when the webhook's certificate does.
//! Jobs' tokens and the webhook's path are derived from them.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, ensure};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use k8s_openapi::ByteString;
use ncclscope_protocol::proof::{SCHEME, statement};
use ncclscope_server::token;
use ring::signature::{Ed25519KeyPair, KeyPair};
use tokio::sync::watch;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;

/// In the Secret: the key that new pods get.
pub(crate) const CURRENT: &str = "agents.key";
/// In the Secret, if an admin has replaced the key: the one that older pods have.
const PREVIOUS: &str = "agents.previous.key";

/// `None` until the Secret has been read.
pub(crate) type Keyring = watch::Receiver<Option<Arc<Keys>>>;

#[derive(Debug)]
pub(crate) struct Keys {
    current: SigningKey,
    previous: Option<SigningKey>,
}

/// Its `Debug` shows only the public half.
#[derive(derive_more::Debug)]
#[debug("Key({public:?})")]
struct SigningKey {
    pem: ByteString,
    pair: Ed25519KeyPair,
    public: String,
    /// The private key without its PEM, whose white space an editor may change.
    der: Vec<u8>,
}

impl Keys {
    /// `None` if a Secret with this data has no current key.
    pub(crate) fn load(data: &BTreeMap<String, ByteString>) -> Option<Self> {
        let key = |name| SigningKey::load(data.get(name)?);
        Some(Self { current: key(CURRENT)?, previous: key(PREVIOUS) })
    }

    pub(crate) fn generate() -> anyhow::Result<Self> {
        let pem = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519)?.serialize_pem();
        let current = SigningKey::load(&ByteString(pem.into())).context("a new key is unreadable")?;
        Ok(Self { current, previous: None })
    }

    /// The current key, to store.
    pub(crate) fn pem(&self) -> &ByteString {
        &self.current.pem
    }

    /// What new pods are told to trust.
    pub(crate) fn public(&self) -> &str {
        &self.current.public
    }

    /// The token that a job's new pods get, which opens their metrics. A tenant can put any id on a pod, but no
    /// other namespace.
    pub(crate) fn job_token(&self, namespace: &str, job_id: &str) -> String {
        self.current.job_token(namespace, job_id)
    }

    /// That token, and the one that the job's older pods may have.
    pub(crate) fn job_tokens(&self, namespace: &str, job_id: &str) -> Vec<String> {
        self.all().map(|key| key.job_token(namespace, job_id)).collect()
    }

    /// The secret part of the webhook's path.
    pub(crate) fn webhook_token(&self) -> String {
        token::derive(&self.current.der, &["webhook"])
    }

    /// The `Authorization` that answers a challenge from the agent of this pod, and of no other.
    pub(crate) fn prove(&self, pod_uid: &str, challenge: &str) -> anyhow::Result<String> {
        let parts = challenge.strip_prefix(SCHEME).and_then(|rest| rest.split_once('.'));
        let (trusted, nonce) = parts.context("it asks for credentials that no agent asks for")?;
        ensure!(!trusted.is_empty(), "it has no key, since its pod missed the webhook: create the pod again");
        let key = self.all().find(|key| key.public == trusted).context(
            "it trusts a key that this release does not have, as after a reinstall: create the pod again",
        )?;
        Ok(format!("{SCHEME}{}", BASE64.encode(key.pair.sign(&statement(pod_uid, nonce)))))
    }

    fn all(&self) -> impl Iterator<Item = &SigningKey> {
        [&self.current].into_iter().chain(&self.previous)
    }
}

impl SigningKey {
    fn job_token(&self, namespace: &str, job_id: &str) -> String {
        token::derive(&self.der, &["job", namespace, job_id])
    }

    fn load(pem: &ByteString) -> Option<Self> {
        let der = PrivatePkcs8KeyDer::from_pem_slice(&pem.0).ok()?;
        // OpenSSL leaves out the public half, which the checked form asks for.
        let pair = Ed25519KeyPair::from_pkcs8_maybe_unchecked(der.secret_pkcs8_der()).ok()?;
        let (public, der) = (BASE64.encode(pair.public_key()), der.secret_pkcs8_der().into());
        Some(Self { pem: pem.clone(), pair, public, der })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pods_that_trust_the_previous_key_are_still_answered_and_no_others() {
        let [old, new, strange] = [(); 3].map(|()| Keys::generate().unwrap());
        let data = [(CURRENT.into(), new.pem().clone()), (PREVIOUS.into(), old.pem().clone())];
        let keys = Keys::load(&data.into()).unwrap();
        let prove =
            |keys: &Keys, trusted: &Keys| keys.prove("uid", &format!("{SCHEME}{}.n", trusted.public()));
        assert_eq!(keys.public(), new.public());
        assert_eq!(prove(&keys, &old).unwrap(), prove(&old, &old).unwrap());
        assert!(prove(&keys, &strange).unwrap_err().to_string().contains("create the pod again"));
        assert!(
            keys.prove("uid", &format!("{SCHEME}.n")).unwrap_err().to_string().contains("missed the webhook")
        );
        assert_eq!(keys.job_tokens("a", "id"), [new.job_token("a", "id"), old.job_token("a", "id")]);
    }

    #[test]
    fn a_jobs_token_differs_by_key_namespace_and_job() {
        let [ours, theirs] = [(); 2].map(|()| Keys::generate().unwrap());
        let others = [
            theirs.job_token("a", "id"),
            ours.job_token("b", "id"),
            ours.job_token("a", "di"),
            ours.webhook_token(),
        ];
        assert!(!others.contains(&ours.job_token("a", "id")));
    }
}
