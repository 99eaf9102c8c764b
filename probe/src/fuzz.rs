//! Damages good input, the same way in every run.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

const NUMBERS: [&str; 9] =
    ["0", "1", "-1", "4294967295", "18446744073709551615", "1e308", "1e-320", "nan", "inf"];
const SCRAPS: [&str; 10] = ["", " ", "\n", "\r", "\x1b[", "é", "\0", "[", "\"", ":"];

pub(crate) fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Default::default() }
}

/// One of these, with a few of its numbers made extreme, or its words replaced or repeated.
pub(crate) fn damaged(samples: Vec<String>) -> impl Strategy<Value = String> {
    let edit = (any::<Index>(), 0..5, select(&NUMBERS[..]), select(&SCRAPS[..]));
    (select(samples), prop::collection::vec(edit, 0..4)).prop_map(|(text, edits)| {
        let is_in_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'.';
        let pieces = text.as_bytes().chunk_by(|one, next| is_in_word(one) == is_in_word(next));
        let mut pieces: Vec<_> = pieces.collect();
        let numbers: Vec<_> = (0..pieces.len()).filter(|&at| pieces[at][0].is_ascii_digit()).collect();
        for (index, kind, number, scrap) in edits {
            let anywhere = index.index(pieces.len());
            match kind {
                0 => pieces[anywhere] = scrap.as_bytes(),
                1 => pieces.extend_from_within(anywhere..),
                _ => pieces[*index.get(&numbers)] = number.as_bytes(),
            }
        }
        String::from_utf8_lossy(&pieces.concat()).into_owned()
    })
}
