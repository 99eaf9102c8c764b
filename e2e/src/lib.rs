//! Real Kubernetes on one machine, for the tests and the demo.
//!
//! [`ApiServer`] is a kube-apiserver alone, which needs no root and starts in seconds. [`Cluster`] has kubelets
//! too, and [`scenario`] takes the product through its main job there. Each has a [`Kube`], which runs `kubectl` and
//! `helm` against it and never reads or writes the user's own configuration. [`Slurm`] is a Slurm cluster.

#![forbid(unsafe_code)]

mod api_server;
mod checkout;
mod cluster;
mod command;
mod grafana;
mod image;
pub mod interrupt;
mod kube;
mod object;
mod process;
mod prometheus;
mod release;
mod replica;
pub mod scenario;
pub mod secretive_job;
mod slurm;
mod stand_in;
mod store;
mod supervisor;
mod wait;
mod watch;

pub use api_server::{ApiServer, free_port};
pub use checkout::{built, in_checkout, tools};
pub use cluster::Cluster;
pub use command::Run;
pub use grafana::{Query, dashboard_queries};
pub use image::Image;
pub use kube::Kube;
pub use object::{condition, items, metrics_token};
pub use process::{signal, until_dropped};
pub use prometheus::Prometheus;
pub use release::{Release, restricted_namespace};
pub use replica::{Replica, http};
pub use slurm::Slurm;
pub use stand_in::StandIn;
pub use store::Store;
pub use wait::wait_for;
pub use watch::Watch;
