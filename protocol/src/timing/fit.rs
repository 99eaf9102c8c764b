//! Latency and rate as a straight line through a link's chunks: time against size.

use crate::observation::{Line, Lines};

const MAX_SIZES: usize = 32;
/// So many chunks are remembered. Then a new fit begins, and the last one stands until that has a result.
const MAX_CHUNKS: f64 = 65_536.0;
const MIN_SIZES: usize = 3;
const MIN_R_SQUARED: f64 = 0.8;

/// One link's chunks, reduced to what least squares needs.
#[derive(Clone, Debug, Default)]
pub struct Fit {
    all: Sums,
    /// Bytes and nanoseconds: the fastest chunk of each size, give or take a fifth.
    fastest: Vec<(u32, u32)>,
    earlier: Lines,
}

#[derive(Clone, Copy, Debug, Default)]
struct Sums {
    count: f64,
    x: f64,
    y: f64,
    xx: f64,
    xy: f64,
    yy: f64,
}

impl Fit {
    /// Adds a chunk, with the time from its send to its arrival.
    pub fn add(&mut self, bytes: u32, nanos: i64) {
        if self.all.count >= MAX_CHUNKS {
            *self = Self { earlier: self.lines(), ..Self::default() };
        }
        let nanos = nanos.clamp(0, u32::MAX.into()) as u32;
        self.all.add((bytes, nanos));
        let has_room = self.fastest.len() < MAX_SIZES;
        match self.fastest.iter_mut().find(|(known, _)| known.abs_diff(bytes) <= known / 5) {
            Some(fastest) if nanos < fastest.1 => *fastest = (bytes, nanos),
            None if has_room => self.fastest.push((bytes, nanos)),
            _ => {}
        }
    }

    /// Bytes and nanoseconds of the fastest chunk of each size.
    pub fn fastest(&self) -> &[(u32, u32)] {
        &self.fastest
    }

    /// A line needs three sizes, must rise, and must explain four fifths of the variance.
    pub fn lines(&self) -> Lines {
        if self.fastest.len() < MIN_SIZES {
            return self.earlier;
        }
        let mut fastest = Sums::default();
        self.fastest.iter().for_each(|&point| fastest.add(point));
        Lines { fastest: fastest.line(), all: self.all.line() }
    }
}

impl Sums {
    fn add(&mut self, (bytes, nanos): (u32, u32)) {
        let (Self { count, x, y, xx, xy, yy }, bytes, nanos) = (*self, f64::from(bytes), f64::from(nanos));
        let (xx, xy, yy) = (xx + bytes * bytes, xy + bytes * nanos, yy + nanos * nanos);
        *self = Self { count: count + 1.0, x: x + bytes, y: y + nanos, xx, xy, yy };
    }

    fn line(&self) -> Option<Line> {
        let Self { count, x, y, xx, xy, yy } = *self;
        let (xx, xy, yy) = (xx - x * x / count, xy - x * y / count, yy - y * y / count);
        let nanos_a_byte = xy / xx;
        (nanos_a_byte > 0.0 && xy * xy >= MIN_R_SQUARED * xx * yy).then(|| Line {
            latency_nanos: ((y - nanos_a_byte * x) / count).round() as u32,
            megabits: (8e3 / nanos_a_byte).round() as u32,
        })
    }
}
