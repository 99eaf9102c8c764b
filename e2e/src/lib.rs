//! Real Kubernetes on one machine, for the tests and the demo.
//!
//! [`ApiServer`] is a kube-apiserver alone, which needs no root and starts in seconds. Its [`Kube`] runs `kubectl`
//! and `helm` against it, and never reads or writes the user's own configuration.

mod api_server;
mod checkout;
mod command;
mod keeper;
mod kube;
mod wait;

pub use api_server::{ApiServer, free_port};
pub use checkout::{built, in_checkout};
pub use command::Run;
pub use kube::Kube;
pub use wait::wait_for;
