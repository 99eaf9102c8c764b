//! Who may have the observations: see [`ncclscope_protocol::proof`].

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use ncclscope_protocol::proof::{SCHEME, statement};
use ring::rand::{SystemRandom, generate};
use ring::signature::{ED25519, UnparsedPublicKey};

/// Who may ask an agent for its observations.
#[derive(Clone, Debug)]
pub enum AuthPolicy {
    /// Whoever can reach it.
    Anyone,
    /// Whoever has the private half of `key`. If `key` is not a key, that is nobody.
    Operator {
        /// An Ed25519 public key, in URL-safe base64.
        key: String,
        /// The UID of the agent's pod.
        pod_uid: String,
    },
}

/// What one connection has shown.
#[derive(Debug, Default)]
pub(crate) struct AuthState {
    nonce: Option<String>,
    /// Asked of every request, since a mesh's proxy may put others' requests on the same connection.
    proof: Option<String>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Admission {
    Granted,
    /// The value of `WWW-Authenticate`.
    Challenged(String),
    Refused,
}

impl AuthPolicy {
    pub(crate) fn admit(&self, auth_state: &mut AuthState, authorization: Option<&str>) -> Admission {
        let Self::Operator { key, pod_uid } = self else { return Admission::Granted };
        let proof = authorization.and_then(|header| header.strip_prefix(SCHEME));
        match (proof, &auth_state.nonce) {
            (Some(_), _) if proof == auth_state.proof.as_deref() => Admission::Granted,
            (Some(proof), Some(nonce)) if is_signed(key, &statement(pod_uid, nonce), proof) => {
                auth_state.proof = Some(proof.into());
                Admission::Granted
            }
            (Some(_), Some(_)) => Admission::Refused,
            _ => {
                let Ok(random) = generate::<[u8; 18]>(&SystemRandom::new()) else {
                    return Admission::Refused;
                };
                let nonce = auth_state.nonce.insert(BASE64.encode(random.expose()));
                Admission::Challenged(format!("{SCHEME}{key}.{nonce}"))
            }
        }
    }
}

fn is_signed(key: &str, statement: &[u8], signature: &str) -> bool {
    let (Ok(key), Ok(signature)) = (BASE64.decode(key), BASE64.decode(signature)) else { return false };
    UnparsedPublicKey::new(&ED25519, key).verify(statement, &signature).is_ok()
}

#[cfg(test)]
mod tests {
    use ring::signature::{Ed25519KeyPair, KeyPair};

    use super::*;

    fn pair(seed: u8) -> Ed25519KeyPair {
        Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap()
    }

    fn auth_policy() -> AuthPolicy {
        AuthPolicy::Operator { key: BASE64.encode(pair(1).public_key()), pod_uid: "ours".into() }
    }

    /// A new connection, and the answer of `signer` to its challenge.
    fn challenged(signer: &Ed25519KeyPair, pod_uid: &str) -> (AuthState, String) {
        let mut auth_state = AuthState::default();
        let Admission::Challenged(challenge) = auth_policy().admit(&mut auth_state, None) else { panic!() };
        let signature = signer.sign(&statement(pod_uid, challenge.rsplit('.').next().unwrap()));
        (auth_state, format!("{SCHEME}{}", BASE64.encode(signature)))
    }

    #[test]
    fn a_proof_serves_for_its_own_connection_and_only_when_it_is_shown() {
        let ((mut first, proof), (mut second, _)) =
            (challenged(&pair(1), "ours"), challenged(&pair(1), "ours"));
        assert_eq!(auth_policy().admit(&mut first, Some(&proof)), Admission::Granted);
        assert!(matches!(auth_policy().admit(&mut first, None), Admission::Challenged(_)));
        assert_eq!(auth_policy().admit(&mut first, Some(&proof)), Admission::Granted);
        assert_eq!(auth_policy().admit(&mut second, Some(&proof)), Admission::Refused);
    }

    #[test]
    fn a_proof_by_another_key_or_meant_for_another_pod_is_refused() {
        for (mut auth_state, proof) in [challenged(&pair(2), "ours"), challenged(&pair(1), "theirs")] {
            assert_eq!(auth_policy().admit(&mut auth_state, Some(&proof)), Admission::Refused);
        }
    }

    #[test]
    fn a_damaged_key_admits_nobody() {
        let (mut auth_state, proof) = challenged(&pair(1), "ours");
        let damaged = AuthPolicy::Operator { key: "$(KEY)".into(), pod_uid: "ours".into() };
        assert_eq!(damaged.admit(&mut auth_state, Some(&proof)), Admission::Refused);
    }
}
