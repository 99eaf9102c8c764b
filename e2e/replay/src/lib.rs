//! Plays recorded NCCL jobs into a profiler plugin, with no GPU.
//!
//! A [`Recording`] gives each rank's [`Call`]s, and a [`Player`] performs them one at a time. Neither reads a
//! clock: the `replay` binary keeps real time, and a test may keep its own.
//!
//! The C layouts here are written apart from the plugin's, so that a mistake in one shows against the other.

mod abi;
mod call;
mod line;
mod player;
mod profiler;
mod recording;

pub use call::{Action, Call, Communicator, Event, Id, Name};
pub use player::Player;
pub use profiler::Profiler;
pub use recording::{Cause, Fault, Recording, Truth};
