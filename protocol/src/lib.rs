//! What agents and collectors say to each other, and the estimates of a link's rate that both of them make.

#![forbid(unsafe_code)]

mod blind_spot;
mod function;
pub mod inspection;
mod nic;
pub mod observation;
pub mod proof;
pub mod silence;
pub mod timing;
mod totals;
mod usage;
mod wire;

pub use blind_spot::{BlindSpot, BlindSpots};
pub use function::{Function, MAX_WAKE_UP_BYTES};
pub use observation::{Reply, Request};
pub use totals::Totals;
pub use wire::{DecodeError, MAX_REPLY_BYTES, MAX_REQUEST_BYTES, OBSERVATIONS_PATH};
