//! The words that ncclscope's parts share.

#![forbid(unsafe_code)]

mod finding;
mod function;
pub mod observation;
pub mod timing;
mod wire;

pub use finding::{Finding, FindingKind, Link, Place};
pub use function::Function;
pub use observation::{Reply, Request};
pub use wire::{DecodeError, MAX_REPLY_BYTES, MAX_REQUEST_BYTES, OBSERVATIONS_PATH};
