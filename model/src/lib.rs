//! The words that ncclscope's parts share.

#![forbid(unsafe_code)]

mod blind_spot;
mod finding;
mod function;
pub mod observation;
mod pipeline;
pub mod proof;
pub mod timing;
mod usage;
mod wire;
pub mod words;

pub use blind_spot::{BlindSpot, BlindSpots};
pub use finding::{Finding, FindingKind, Fit, Link, Place};
pub use function::Function;
pub use observation::{Reply, Request};
pub use pipeline::{Pipeline, Stage};
pub use wire::{DecodeError, MAX_REPLY_BYTES, MAX_REQUEST_BYTES, OBSERVATIONS_PATH};
