//! The bytes that a probe sends: noise that both ends can make, so that each can check what arrives.

use std::sync::LazyLock;

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};

/// Far beyond the window of any link's compression. It is odd, so that a misplaced block never matches.
const PERIOD: usize = (16 << 20) - 3;

/// A cipher's output for a fixed key. To change it is to change the protocol's version.
static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; PERIOD];
    let key =
        LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, &[0; 32]).expect("the key has its length"));
    let sealed =
        key.seal_in_place_separate_tag(Nonce::assume_unique_for_key([0; 12]), Aad::empty(), &mut noise);
    sealed.map(|_| noise).expect("the noise is not too long")
});

/// A position in the endless repetition of the noise.
pub(crate) struct Pattern {
    noise: &'static [u8],
    offset: usize,
}

impl Pattern {
    /// The first call takes some milliseconds, so make it before starting a clock.
    pub(crate) fn starting_at(start: u32) -> Self {
        Self { noise: &NOISE, offset: start as usize % PERIOD }
    }

    /// The next bytes: at least one, unless `most` is zero.
    pub(crate) fn next(&mut self, most: usize) -> &'static [u8] {
        let bytes = &self.noise[self.offset..PERIOD.min(self.offset + most)];
        self.offset = (self.offset + bytes.len()) % PERIOD;
        bytes
    }

    /// Whether these are the next bytes. It moves past them either way.
    pub(crate) fn goes_on_with(&mut self, mut arrived: &[u8]) -> bool {
        let mut is_same = true;
        while !arrived.is_empty() {
            let expected = self.next(arrived.len());
            let (part, rest) = arrived.split_at(expected.len());
            is_same &= part == expected;
            arrived = rest;
        }
        is_same
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn one_wrong_bit_is_noticed_even_where_the_noise_starts_over() {
        let start = PERIOD as u32 - 5;
        let mut sender = Pattern::starting_at(start);
        let mut sent = [sender.next(100), sender.next(95)].concat();
        assert_eq!(sent.len(), 100);
        assert!(Pattern::starting_at(start).goes_on_with(&sent));
        sent[70] ^= 1;
        assert!(!Pattern::starting_at(start).goes_on_with(&sent));
    }

    #[test]
    fn a_compressor_would_find_no_repeat_and_no_common_byte() {
        let bytes = Pattern::starting_at(0).next(1 << 16);
        assert_eq!(bytes.windows(6).collect::<HashSet<_>>().len(), bytes.len() - 5);
        let mut counts = [0; 256];
        bytes.iter().for_each(|&byte| counts[usize::from(byte)] += 1);
        assert!(counts.iter().all(|count| (190..=320).contains(count)), "{counts:?}");
    }
}
