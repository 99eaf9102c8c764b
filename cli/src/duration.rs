//! Lengths of time as people type them.

use std::time::Duration;

use jiff::SignedDuration;

pub(crate) fn parse(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    if text.parse::<f64>().is_ok_and(|number| number.is_finite() && number > 0.0) {
        return Err(format!("give a unit, as in {text}s"));
    }
    let duration = text.to_ascii_lowercase().parse::<SignedDuration>();
    let duration = duration.map_err(|_| "write a time such as 500ms, 10s, 1m30s or 2h".to_owned())?;
    Duration::try_from(duration)
        .ok()
        .filter(|duration| !duration.is_zero())
        .ok_or("it must be more than zero".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accepts_the_usual_spellings() {
        for text in ["90s", "1m30s", "1m 30s", "1.5m", "90 seconds", " 90S ", "90000ms"] {
            assert_eq!(parse(text), Ok(Duration::from_secs(90)), "{text}");
        }
    }

    #[test]
    fn rejects_the_rest_and_says_what_to_write() {
        assert_eq!(parse("10"), Err("give a unit, as in 10s".into()));
        for text in ["soon", "", "0", "-5", "inf", "nan"] {
            assert_eq!(parse(text), Err("write a time such as 500ms, 10s, 1m30s or 2h".into()), "{text}");
        }
        assert_eq!(parse("-5s"), Err("it must be more than zero".into()));
        assert_eq!(parse("0s"), Err("it must be more than zero".into()));
    }
}
