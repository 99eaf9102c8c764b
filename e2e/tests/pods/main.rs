//! Injected pods on real kubelets, with Kubernetes' real controllers and scheduler. The tests share one cluster,
//! each in a namespace of its own.

mod blocked;
mod identity;
mod isolation;
mod running;
mod stops;
mod team;
