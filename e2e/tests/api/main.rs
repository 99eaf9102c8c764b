//! The real chart, installed by Helm on a real API server, and the real operator with only the chart's rights.
//!
//! There is no kubelet: a test says for itself what became of a pod. Tests share one installation, each in a
//! namespace of its own, unless they disturb it.

mod assumptions;
mod chart;
mod definition;
mod doctor;
mod evidence;
mod failover;
mod fencing;
mod findings;
mod gitops;
mod injection;
mod installation;
mod isolation;
mod job;
mod kubelet;
mod lifecycle;
mod monitoring;
mod outputs;
mod placement;
mod platforms;
mod policy;
mod preview;
mod probes;
mod properties;
mod provisioning;
mod releases;
mod restarts;
mod rollout;
mod room;
mod scheduling;
mod status;
mod statuses;
mod tenant;
mod watching;
mod workloads;
