//! Waits on a condition, never for a fixed time.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::interrupt;

/// Far longer than anything takes, so that a busy machine fails no test.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);
/// An attempt often starts `kubectl`, and must leave the processor to what it waits for.
const PAUSE: Duration = Duration::from_millis(500);

/// Repeats `attempt` until it succeeds. After two minutes, fails with `what` and the last attempt's error.
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        interrupt::check()?;
        match attempt() {
            Ok(value) => return Ok(value),
            Err(error) if Instant::now() > deadline => {
                return Err(error.context(format!("gave up waiting for {what}")));
            }
            Err(_) => sleep(PAUSE),
        }
    }
}
