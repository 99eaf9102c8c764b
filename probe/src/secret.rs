//! What the ends of one probe share, and how each proves that it holds it.

use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};

/// The variable that holds a probe's secret.
pub const SECRET_VARIABLE: &str = "NCCLSCOPE_PROBE_SECRET";

const MIN_LENGTH: usize = 16;

/// A probe's secret. It never crosses the wire.
#[derive(Clone, derive_more::Debug)]
#[debug("Secret(..)")]
pub struct Secret(String);

/// A secret that could be guessed.
#[derive(Debug, thiserror::Error)]
#[error("a probe's secret must have at least {MIN_LENGTH} characters")]
pub struct ShortSecret;

impl Secret {
    /// White space around it, such as a file's last newline, does not count.
    pub fn new(text: &str) -> Result<Self, ShortSecret> {
        let text = text.trim_matches(|letter: char| letter.is_whitespace() || letter == '\u{feff}');
        if text.len() < MIN_LENGTH { Err(ShortSecret) } else { Ok(Self(text.to_owned())) }
    }

    /// 128 random bits.
    pub fn generate() -> Self {
        Self(format!("{:032x}", u128::from_le_bytes(random())))
    }

    /// Its text, to hand to another end.
    pub fn expose(&self) -> &str {
        &self.0
    }

    pub(crate) fn sign(&self, statement: &[u8]) -> hmac::Tag {
        hmac::sign(&self.key(), statement)
    }

    pub(crate) fn has_signed(&self, statement: &[u8], tag: &[u8]) -> bool {
        hmac::verify(&self.key(), statement, tag).is_ok()
    }

    fn key(&self) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, self.0.as_bytes())
    }
}

pub(crate) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).expect("Linux has a source of randomness");
    bytes
}
