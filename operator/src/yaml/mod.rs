//! YAML as `kubectl` reads it, which is version 1.1: `on` is true, `0755` is octal and `<<` merges. Rust's
//! libraries speak 1.2, so they do the syntax and this module decides what a bare word means.

mod read;
mod scalar;
#[cfg(test)]
mod tests;
mod write;

pub(crate) use read::{MOST_DEPTH, read};
pub(crate) use write::write;
