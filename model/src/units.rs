//! Times, rates and sizes as people type them. Flags and specs share these parsers.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

/// A century, so that adding a duration to a time cannot overflow.
const MAX_DURATION: Duration = Duration::from_secs(36_500 * 86_400);

/// What to do about a rate that cannot be read.
pub const RATE_ADVICE: &str = "must be above zero, in a unit that tells bits from bytes: \
                               write 400G, 400Gbps or 400 Gbit/s for bits, or 50GB/s for bytes";

type Prefixes = &'static [(&'static str, f64)];

/// Each prefix goes with each unit of its row, which stands for so many bits. Bytes taken for bits would have every
/// healthy link accused, so what could be either, such as `50gb/s`, is left out.
const RATE_SPELLINGS: &[(Prefixes, &[&str], f64)] = &[
    (DECIMAL, &["", "b", "bps", "b/s", "bit", "bit/s", "bits/s"], 1.0),
    (&[("k", 1e3), ("g", 1e9)], &["", "bps", "bit", "bit/s", "bits/s"], 1.0),
    (&[("m", 1e6), ("t", 1e12)], &["bps", "bit", "bit/s", "bits/s"], 1.0),
    (DECIMAL, &["B/s"], 8.0),
    (&[("Mi", 1_048_576.0), ("Gi", 1_073_741_824.0)], &["B/s"], 8.0),
];
const DECIMAL: Prefixes = &[("K", 1e3), ("M", 1e6), ("G", 1e9), ("T", 1e12)];

/// Such as `500ms`, `1m30s`, `1.5 hours` or `7d`. It may be zero.
pub fn duration(text: &str) -> Result<Duration, String> {
    let text = text.trim().to_ascii_lowercase();
    if text.parse::<f64>().is_ok_and(|number| number.is_finite() && number > 0.0) {
        return Err(format!("give a unit, as in {text}s"));
    }
    // jiff takes a fraction only in the last unit, so `1.5h30s` is read one unit at a time.
    let text = text.replace([' ', ','], "");
    let terms = text.as_bytes().chunk_by(|a, b| !(a.is_ascii_alphabetic() && b.is_ascii_digit()));
    let term = |term: &[u8]| {
        let span: Span = str::from_utf8(term).ok()?.parse().ok()?;
        Duration::try_from(span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?).ok()
    };
    let total =
        terms.map(term).sum::<Option<Duration>>().filter(|&total| !text.is_empty() && total <= MAX_DURATION);
    total.ok_or_else(|| "write a time such as 500ms, 10s, 1m30s, 2h or 7d".into())
}

/// A [`duration`] that is not zero.
pub fn positive_duration(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|it| !it.is_zero()).ok_or_else(|| "it must be more than zero".into())
}

/// Each way to write a rate's unit, with its bits a second.
pub fn rate_units() -> impl Iterator<Item = (String, f64)> {
    RATE_SPELLINGS.iter().flat_map(|&(prefixes, units, bits)| {
        prefixes.iter().flat_map(move |&(prefix, scale)| {
            units.iter().map(move |unit| (format!("{prefix}{unit}"), scale * bits))
        })
    })
}

/// In bits a second, such as `400G` or `50GB/s`. A bare number counts from a million, below which it lacks its unit.
pub fn rate(text: &str) -> Result<u64, String> {
    let with_unit = || {
        let (number, unit) = text.split_at(text.find(char::is_alphabetic)?);
        let (_, scale) = rate_units().find(|(known, _)| known == unit.trim())?;
        Some(number.trim().parse::<f64>().ok()? * scale)
    };
    let bare = text.trim().parse().ok().filter(|&bits: &f64| bits.is_finite() && bits >= 1e6);
    let bits = bare.or_else(with_unit).map(|bits| bits.round() as u64);
    bits.filter(|&bits| bits > 0).ok_or_else(|| format!("the rate {text:?} {RATE_ADVICE}"))
}

/// In bytes, such as `1500` or `8M`. As in nccl-tests, 1K is 1024.
pub fn size(text: &str) -> Result<u64, String> {
    let text = text.trim().to_ascii_lowercase();
    let text = ["ib", "i", "b"].iter().find_map(|unit| text.strip_suffix(unit)).unwrap_or(&text);
    let mut prefixes = ['k', 'm', 'g', 't'].into_iter().zip(1..);
    let (number, power) =
        prefixes.find_map(|(prefix, power)| Some((text.strip_suffix(prefix)?, power))).unwrap_or((text, 0));
    let bytes = number.trim().parse().ok().map(|number: f64| number * 1024_f64.powi(power));
    let whole = bytes.filter(|&bytes| bytes > 0.0 && bytes.fract() == 0.0).map(|bytes| bytes as u64);
    whole.ok_or_else(|| "write a whole number of bytes, such as 1500, 64K or 8M".into())
}

/// From 1 to 99, with or without its sign.
pub fn percent(text: &str) -> Result<u8, String> {
    let percent = text.trim().trim_end_matches('%').trim().parse().ok().filter(|it| (1..100).contains(it));
    percent.ok_or_else(|| "write a whole number from 1 to 99".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accepts_the_usual_spellings() {
        for text in
            ["90s", "1m30s", "1m 30s", "1.5m", "90 seconds", " 90S ", "90000ms", "1 min 30 sec", "0.5m60s"]
        {
            assert_eq!(duration(text), Ok(Duration::from_secs(90)), "{text}");
        }
        assert_eq!(
            ["7d", "1d0.35h", "007m", "0s"].map(|it| duration(it).unwrap().as_secs()),
            [604_800, 87_660, 420, 0]
        );
        for text in
            ["400G", "400g", "400Gbps", "400 Gbit/s", "50GB/s", "400 Gb/s", "400gbps", " 0.4T ", "4e11"]
        {
            assert_eq!(rate(text), Ok(400_000_000_000), "{text}");
        }
        assert_eq!([rate("1GiB/s"), rate("800mbit")], [Ok(8 << 30), Ok(800_000_000)]);
        for text in ["1572864", "1536K", "1.5M", " 1.5 MiB ", "1536kb", "1.5Mi"] {
            assert_eq!(size(text), Ok(3 << 19), "{text}");
        }
        assert_eq!(percent("75%"), Ok(75));
    }

    #[test]
    fn rejects_the_rest_and_says_what_to_write() {
        assert_eq!(duration("10"), Err("give a unit, as in 10s".into()));
        for text in ["soon", "", "0", "-5s", "inf", "nan", "1m30", "999999d"] {
            assert_eq!(
                duration(text),
                Err("write a time such as 500ms, 10s, 1m30s, 2h or 7d".into()),
                "{text}"
            );
        }
        assert_eq!(positive_duration("0s"), Err("it must be more than zero".into()));
        for text in
            ["400", "50GB", "400GBps", "400GBPS", "50gb/s", "400Gi", "400m", "0G", "-1G", "G", "", "nan"]
        {
            assert_eq!(rate(text), Err(format!("the rate {text:?} {RATE_ADVICE}")));
        }
        assert!(["", "0", "-1", "1.5", "inf", "8X"].iter().all(|text| size(text).is_err()));
    }
}
