//! What our HTTP servers share. Anyone may reach their ports, so they limit [`Connections`] and ask for a [`token`].

#![forbid(unsafe_code)]

mod connections;
mod http;
pub mod token;

pub use connections::{Authenticated, Connections};
pub use http::{serve, serve_connection};
