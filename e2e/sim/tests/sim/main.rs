//! The simulator against the recordings and NCCL's rules, and a seeded few cases against diagnosis.

mod cases;
mod hard_cases;
mod judge;
mod machines;
mod physics;
mod recordings;
mod trace;
