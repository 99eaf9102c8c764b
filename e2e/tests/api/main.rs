//! The real chart, installed by Helm on a real API server, and the real operator with only the chart's rights.
//!
//! There is no kubelet: a test says for itself what became of a pod. Tests share one installation, each in a
//! namespace of its own, unless they disturb it.

mod chart;
mod definition;
mod findings;
mod injection;
mod installation;
mod lifecycle;
mod provisioning;
mod room;
mod status;
mod tenant;
