//! The built library, loaded by C programs that call it as NCCL does, and as NCCL never should.

mod agent;
mod events;
mod footprint;
mod fuzz;
mod job;
mod kernels;
mod nvtx;
mod sampling;
mod settings;
mod survival;
mod truncation;
mod vitals;
