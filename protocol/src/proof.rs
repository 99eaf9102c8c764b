//! How the operator proves itself to an agent, whose pod holds only a public key.
//!
//! ```text
//! agent:    401, WWW-Authenticate: Ncclscope KEY.NONCE     the Ed25519 key that it trusts, and a nonce for this connection
//! operator: Authorization: Ncclscope SIGNATURE             of the statement, in each request on that connection
//! ```
//!
//! The key, the nonce and the signature are in URL-safe base64 with no padding.

/// What both headers start with.
pub const SCHEME: &str = "Ncclscope ";
/// The agent's variable that holds the operator's public key.
pub const KEY_VARIABLE: &str = "NCCLSCOPE_OPERATOR_KEY";
/// The agent's variable that holds its pod's UID.
pub const POD_UID_VARIABLE: &str = "NCCLSCOPE_POD_UID";

/// What is signed. It names the pod that the operator means to ask, so a pod that passes on another's nonce,
/// or claims another's address, gets a proof that the other's agent refuses.
pub fn statement(pod_uid: &str, nonce: &str) -> Vec<u8> {
    format!("ncclscope observations v1\n{pod_uid}\n{nonce}").into_bytes()
}
