//! Diagnosis, given replies that are written out. Whole jobs are played in e2e/score and e2e/sim.

mod crashes;
mod flapping;
mod health;
mod large;
mod nics;
mod ring;
mod slowdowns;
mod stops;
mod strangers;
mod untimed;
