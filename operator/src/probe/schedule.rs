//! When a probe runs. All that this goes by is in the object, so a new leader neither repeats a run nor loses one.

use cronexpr::{Crontab, FallbackTimezoneOption, ParseOptions, parse_crontab_with};
use jiff::{SignedDuration, Timestamp};

use super::Probe;
use super::status::{Phase, Status};
use super::verdict::is_stalled;

/// A run that is later than this is left out: its hour was chosen so as to disturb nobody.
const LATEST_START: SignedDuration = SignedDuration::from_hours(1);
const NICKNAMES: [(&str, &str); 7] = [
    ("@hourly", "0 * * * *"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@weekly", "0 0 * * 0"),
    ("@monthly", "0 0 1 * *"),
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
];

#[derive(Debug)]
pub(super) struct Schedule(Crontab);

impl Schedule {
    /// Refuses a time zone, since our image has no table of them.
    pub(super) fn read(text: &str, now: Timestamp) -> Result<Self, String> {
        let advice = |problem: &str| {
            format!(
                "spec.schedule: {text:?} {problem}: write minute, hour, day, month and weekday in UTC, as in \"0 3 * * *\""
            )
        };
        let nickname = NICKNAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
        let fields: Vec<_> = nickname.map_or(text, |(_, fields)| fields).split_whitespace().collect();
        if fields.len() != 5 {
            return Err(advice("does not have five fields"));
        }
        // A CronJob takes `?` for `*`.
        let fields = fields.join(" ").replace('?', "*").to_uppercase();
        let mut options = ParseOptions::default();
        options.fallback_timezone_option = FallbackTimezoneOption::UTC;
        let schedule = Self(parse_crontab_with(&fields, options).map_err(|_| advice("cannot be read"))?);
        schedule.after(now).map(|_| schedule).ok_or_else(|| advice("never comes"))
    }

    pub(super) fn after(&self, time: Timestamp) -> Option<Timestamp> {
        self.0.find_next(time).ok().map(|zoned| zoned.timestamp())
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Due {
    Now,
    At(Timestamp),
    Never,
}

/// `status` is the latest that was written, which may be newer than the probe's.
pub(super) fn due(probe: &Probe, status: &Status, schedule: Option<&Schedule>, now: Timestamp) -> Due {
    let was_cut_short = status.phase == Some(Phase::Running);
    if was_cut_short || probe.retry().is_some_and(|retry| Some(retry) != status.observed_retry) {
        return Due::Now;
    }
    let is_current = status.observed_generation == probe.generation() && !is_stalled(status);
    let Some(schedule) = schedule else { return if is_current { Due::Never } else { Due::Now } };
    match status.next_run_at.filter(|_| is_current) {
        Some(next) if now < next => Due::At(next),
        Some(next) if now.duration_since(next) <= LATEST_START => Due::Now,
        _ => schedule.after(now).map_or(Due::Never, Due::At),
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::{Value, json};

    use super::*;

    fn on_the_first(time: &str) -> Timestamp {
        format!("2027-01-01T{time}:00Z").parse().unwrap()
    }

    fn due_at(time: &str, schedule: Option<&str>, retry: Option<&str>, status: Value) -> Due {
        let annotations = retry.map(|retry| json!({"ncclscope.dev/retry": retry}));
        let metadata = json!({"generation": 2, "annotations": annotations});
        let probe = Probe::deserialize(json!({"metadata": metadata, "spec": {}})).unwrap();
        let schedule = schedule.map(|text| Schedule::read(text, on_the_first(time)).unwrap());
        due(&probe, &Status::deserialize(status).unwrap(), schedule.as_ref(), on_the_first(time))
    }

    #[test]
    fn a_schedule_is_read_as_people_write_it_or_refused_with_the_fix() {
        let next =
            |text| Schedule::read(text, on_the_first("01:30")).map(|it| it.after(on_the_first("01:30")));
        for text in ["0 3 * * *", " 0  3\t* * ? \r\n", "0 3 1 jan *", "0 */3 * * fri", "00 03 * * *"] {
            assert_eq!(next(text), Ok(Some(on_the_first("03:00"))), "{text}");
        }
        assert_eq!(next("@Hourly"), Ok(Some(on_the_first("02:00"))));
        for text in
            ["", "3am", "0 0 3 * * *", "0 3 * * * Europe/Oslo", "0 24 * * *", "0 3 30 2 *", "é é é é é"]
        {
            assert!(next(text).unwrap_err().ends_with(r#"as in "0 3 * * *""#), "{text}");
        }
    }

    #[test]
    fn without_a_schedule_it_runs_for_each_edit_retry_and_run_that_was_cut_short() {
        let status = |generation: i64, phase: &str| json!({"observedGeneration": generation, "phase": phase});
        assert_eq!(due_at("01:00", None, None, status(2, "Passed")), Due::Never);
        assert_eq!(due_at("01:00", None, None, status(1, "Passed")), Due::Now);
        assert_eq!(due_at("01:00", None, None, status(2, "Running")), Due::Now);
        assert_eq!(due_at("01:00", None, Some("again"), status(2, "Failed")), Due::Now);
    }

    #[test]
    fn a_schedule_is_kept_through_a_short_outage_and_an_edit_starts_no_run() {
        let nightly = |time, generation: i64| {
            let status = json!({"observedGeneration": generation, "nextRunAt": on_the_first("03:00")});
            due_at(time, Some("0 3 * * *"), None, status)
        };
        let tomorrow = || Due::At(on_the_first("03:00") + SignedDuration::from_hours(24));
        assert_eq!(nightly("02:59", 2), Due::At(on_the_first("03:00")));
        assert_eq!([nightly("03:00", 2), nightly("04:00", 2)], [Due::Now, Due::Now]);
        assert_eq!([nightly("04:01", 2), nightly("03:01", 1)], [tomorrow(), tomorrow()]);
    }
}
