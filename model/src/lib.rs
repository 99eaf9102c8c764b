//! The words that ncclscope's parts share.

#![forbid(unsafe_code)]

mod finding;

pub use finding::{Finding, FindingKind, Link, Place};
