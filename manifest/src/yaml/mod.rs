//! YAML as `kubectl` reads it, which is version 1.1: `on` is true, `0755` is octal and `<<` merges.

#[cfg(test)]
mod tests;

use anyhow::{Result, anyhow};
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Error, budget, options, ser_options};

/// Of lists and maps within each other.
pub(crate) const MAX_DEPTH: usize = 64;
/// Aliases of aliases can make gigabytes of a few lines. No file that is read can have more than this by itself.
const MAX_NODES: usize = 8 << 20;
const MAX_SCALAR_BYTES: usize = 128 << 20;

/// Each document that is not empty.
pub(crate) fn read(text: &str) -> Result<Vec<Value>> {
    let options = options! {
        legacy_octal_numbers: true,
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        with_snippet: false,
        budget: budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_NODES,
            max_events: 2 * MAX_NODES,
            max_documents: MAX_NODES,
            max_total_scalar_bytes: MAX_SCALAR_BYTES,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| match error {
        // Such as the commit 12e03456.
        Error::NonFiniteFloat { .. } => anyhow!("{error}: if it is text, put it in quotes"),
        _ => error.into(),
    })
}

/// One document, which means the same to readers of versions 1.1 and 1.2.
pub(crate) fn write(document: &Value) -> String {
    // kubectl refuses a block that begins with a tab.
    let prefer_block_scalars = !document.to_string().contains("\\t");
    let options = ser_options! { prefer_block_scalars: prefer_block_scalars, compact_list_indent: true, folded_wrap_chars: usize::MAX };
    serde_saphyr::to_string_with_options(document, options).expect("JSON is YAML")
}
