//! The cheapest clock that is as steady as the kernel's.

/// What a journal's times count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    /// The processor's cycle counter, which the reader converts.
    Cycles,
    /// Nanoseconds of `CLOCK_MONOTONIC`.
    Monotonic,
}

impl Clock {
    /// Cycles where the kernel itself keeps time by them: it has then checked that all cores agree.
    pub fn cheapest() -> Self {
        let source = std::fs::read("/sys/devices/system/clocksource/clocksource0/current_clocksource");
        match source.as_deref().map(<[u8]>::trim_ascii) {
            Ok(name) if name == CYCLE_COUNTER => Self::Cycles,
            _ => Self::Monotonic,
        }
    }

    /// The time now, in this clock's own unit.
    #[inline(always)]
    pub fn ticks(self) -> u64 {
        match self {
            Self::Cycles => cycles(),
            Self::Monotonic => monotonic_nanos() as u64,
        }
    }

    /// One instant on this clock and on the monotonic one: the tightest of a few tries, in case one is interrupted.
    pub(crate) fn anchor(self) -> Anchor {
        let bracket = |_| {
            let (before, ticks, after) = (monotonic_nanos(), self.ticks(), monotonic_nanos());
            (after - before, Anchor { ticks, nanos: before.midpoint(after) })
        };
        (0..3).map(bracket).min_by_key(|(width, _)| *width).map(|(_, anchor)| anchor).unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Anchor {
    pub(crate) ticks: u64,
    pub(crate) nanos: i64,
}

/// Turns a journal's ticks into monotonic nanoseconds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Conversion {
    recent: Anchor,
    nanos_per_tick: f64,
}

impl Conversion {
    /// Counts back from the present, so an error in the scale matters only as much as a record is old.
    pub(crate) fn now(clock: Clock, writers_anchor: Anchor) -> Self {
        if clock == Clock::Monotonic {
            return Self { recent: Anchor::default(), nanos_per_tick: 1.0 };
        }
        let recent = clock.anchor();
        let nanos = recent.nanos.wrapping_sub(writers_anchor.nanos) as f64;
        Self { recent, nanos_per_tick: nanos / recent.ticks.wrapping_sub(writers_anchor.ticks).max(1) as f64 }
    }

    /// Never so large that arithmetic on it overflows, whatever the file says.
    pub(crate) fn nanos(self, ticks: u64) -> i64 {
        let since_anchor = ticks.wrapping_sub(self.recent.ticks) as i64 as f64 * self.nanos_per_tick;
        self.recent.nanos.saturating_add(since_anchor as i64).clamp(0, 1 << 60)
    }

    /// The other way round.
    pub(crate) fn ticks(self, nanos: i64) -> u64 {
        let since_anchor = nanos.saturating_sub(self.recent.nanos) as f64 / self.nanos_per_tick;
        self.recent.ticks.wrapping_add_signed(since_anchor as i64)
    }
}

/// `CLOCK_MONOTONIC`, on which the reader gives all times.
#[inline(never)]
pub fn monotonic_nanos() -> i64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live timespec.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

#[cfg(target_arch = "x86_64")]
const CYCLE_COUNTER: &[u8] = b"tsc";
#[cfg(target_arch = "aarch64")]
const CYCLE_COUNTER: &[u8] = b"arch_sys_counter";

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn cycles() -> u64 {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { std::arch::x86_64::_rdtsc() }
}

#[cfg(target_arch = "aarch64")]
#[inline(always)]
fn cycles() -> u64 {
    let count;
    // SAFETY: Linux lets user code read the virtual counter.
    unsafe {
        std::arch::asm!("mrs {}, cntvct_el0", out(reg) count, options(nomem, nostack, preserves_flags))
    };
    count
}
