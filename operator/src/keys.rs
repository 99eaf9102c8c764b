//! The keys by which the operator proves itself to agents: see [`ncclscope_model::proof`]. A pod trusts the key
//! that it was injected with for as long as it runs, so these do not change when the webhook's certificate does.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use k8s_openapi::ByteString;
use ncclscope_model::proof::{SCHEME, statement};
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

pub(crate) struct Keys {
    current: Key,
    previous: Option<Key>,
}

struct Key {
    pem: ByteString,
    pair: Ed25519KeyPair,
    public: String,
}

impl Keys {
    /// `None` if a Secret with this data has no current key.
    pub(crate) fn load(data: &BTreeMap<String, ByteString>) -> Option<Self> {
        let key = |name| Key::load(data.get(name)?);
        Some(Self { current: key(CURRENT)?, previous: key(PREVIOUS) })
    }

    pub(crate) fn generate() -> anyhow::Result<Self> {
        let pem = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519)?.serialize_pem();
        Ok(Self {
            current: Key::load(&ByteString(pem.into())).context("a new key is unreadable")?,
            previous: None,
        })
    }

    /// The current key, to store.
    pub(crate) fn pem(&self) -> &ByteString {
        &self.current.pem
    }

    /// What new pods are told to trust.
    pub(crate) fn public(&self) -> &str {
        &self.current.public
    }

    /// The `Authorization` that answers a challenge from the agent of this pod, and of no other.
    pub(crate) fn prove(&self, pod_uid: &str, challenge: &str) -> anyhow::Result<String> {
        let parts = challenge.strip_prefix(SCHEME).and_then(|rest| rest.split_once('.'));
        let (trusted, nonce) = parts.context("it asks for credentials that no agent asks for")?;
        let key =
            [&self.current].into_iter().chain(&self.previous).find(|key| key.public == trusted).context(
                "it trusts a key that this release does not have, as after a reinstall: create the pod again",
            )?;
        Ok(format!("{SCHEME}{}", BASE64.encode(key.pair.sign(&statement(pod_uid, nonce)))))
    }
}

impl Key {
    fn load(pem: &ByteString) -> Option<Self> {
        let der = PrivatePkcs8KeyDer::from_pem_slice(&pem.0).ok()?;
        // OpenSSL leaves out the public half, which the checked form asks for.
        let pair = Ed25519KeyPair::from_pkcs8_maybe_unchecked(der.secret_pkcs8_der()).ok()?;
        Some(Self { pem: pem.clone(), public: BASE64.encode(pair.public_key()), pair })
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
    }
}
