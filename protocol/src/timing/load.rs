//! What else a NIC was carrying while a transfer was under way.

use super::Transfer;

/// The bytes that crossed one direction of a NIC, or one link, over time.
#[derive(Debug, Default)]
pub struct Load {
    /// Each transfer from its likely start to its arrival.
    likely: LoadCurve,
    /// A receiver's buffer leaves it open when bytes crossed. Then also: each over all the time that it can
    /// have, and all as soon as the wire let them.
    buffered: Option<[LoadCurve; 2]>,
}

/// The loads around one link. A NIC's includes the link's own, and `None` stands for nothing more than that.
#[derive(Clone, Copy, Debug, Default)]
pub struct NearbyLoads<'a> {
    /// Out of the sender's NIC.
    pub sender: Option<&'a Load>,
    /// What to take off a transfer's times to have them on that load's clock.
    pub sender_skew: i64,
    /// Into the receiver's NIC.
    pub receiver: Option<&'a Load>,
    /// Through either NIC the other way, where links share that. TCP's acknowledgements queue behind these.
    pub opposing: [Option<Opposing<'a>>; 2],
    /// On the same link, the other way.
    pub returning: Option<&'a Load>,
}

/// One direction of a NIC that links share.
#[derive(Clone, Copy, Debug)]
pub struct Opposing<'a> {
    /// All that it carries.
    pub nic: &'a Load,
    /// Its links. With none given, they are taken to contend all the time.
    pub links: &'a [&'a Load],
}

impl Opposing<'_> {
    /// The bytes that crossed between two times; and again if links contended then, which builds a queue.
    pub(super) fn between(&self, from: i64, to: i64) -> (f64, f64) {
        let all = self.nic.between(from, to);
        let heaviest = self.links.iter().map(|link| link.between(from, to)).fold(0.0, f64::max);
        (all, if heaviest < all * 0.85 { all } else { 0.0 })
    }
}

/// Bytes by each way of placing them in time: likely, spread thin, and at once.
pub(super) type Views = [f64; 3];

impl Load {
    /// After [`super::take_turns`].
    pub fn of<'a>(transfers: impl IntoIterator<Item = &'a Transfer>) -> Self {
        Self {
            likely: LoadCurve::of(transfers.into_iter().map(|it| (it.likely, it.arrived, it.bytes))),
            buffered: None,
        }
    }

    /// Likewise, where the receiver has a buffer and the wire is known to carry `bits_per_second`.
    pub fn buffered(transfers: &[Transfer], bits_per_second: Option<f64>) -> Self {
        let thin = LoadCurve::of(transfers.iter().map(|it| (it.not_before, it.arrived, it.bytes)));
        let at_once = bits_per_second.map_or_else(LoadCurve::default, |rate| {
            let mut sends: Vec<_> = transfers.iter().map(|it| (it.sent, it.bytes)).collect();
            sends.sort_unstable();
            let mut through = i64::MIN;
            LoadCurve::of(sends.into_iter().map(|(sent, bytes)| {
                let start = through.max(sent);
                through = start.saturating_add((f64::from(bytes) * 8e9 / rate.max(1e3)) as i64);
                (start, through, bytes)
            }))
        });
        Self { buffered: Some([thin, at_once]), ..Self::of(transfers) }
    }

    /// The bytes that likely crossed between two times.
    pub fn between(&self, from: i64, to: i64) -> f64 {
        self.likely.between(from, to)
    }

    /// Those that were not `own`'s, whose clock is `skew` ahead.
    pub(super) fn beside(&self, own: &Self, (from, to): (i64, i64), skew: i64) -> Views {
        let of_own = own.between(from, to);
        let likely = (self.between(from - skew, to - skew) - of_own).max(0.0);
        let Some(([thin, at_once], [own_thin, _])) = self.buffered.as_ref().zip(own.buffered.as_ref()) else {
            return [likely; 3];
        };
        [
            likely,
            (thin.between(from - skew, to - skew) - own_thin.between(from, to)).max(0.0),
            at_once.between(from - skew, to - skew) - of_own,
        ]
    }
}

/// A time, the bytes until then, and the bytes per nanosecond from then on.
#[derive(Debug, Default)]
struct LoadCurve(Vec<(i64, f64, f64)>);

impl LoadCurve {
    /// Spreads bytes evenly, each lot between two times.
    fn of(spans: impl Iterator<Item = (i64, i64, u32)>) -> Self {
        let mut corners = Vec::new();
        for (start, end, bytes) in spans {
            let start = start.min(end - 1);
            let rate = f64::from(bytes) / (end - start) as f64;
            corners.extend([(start, 0.0, rate), (end, 0.0, -rate)]);
        }
        corners.sort_by_key(|corner| corner.0);
        for index in 1..corners.len() {
            let (time, bytes, rate) = corners[index - 1];
            let corner = &mut corners[index];
            (corner.1, corner.2) = (bytes + rate * (corner.0 - time) as f64, rate + corner.2);
        }
        Self(corners)
    }

    fn between(&self, from: i64, to: i64) -> f64 {
        (self.until(to) - self.until(from)).max(0.0)
    }

    fn until(&self, time: i64) -> f64 {
        let corner = self.0.partition_point(|corner| corner.0 <= time).checked_sub(1);
        corner.map(|index| self.0[index]).map_or(0.0, |(at, bytes, rate)| bytes + rate * (time - at) as f64)
    }
}
