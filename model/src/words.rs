//! Figures as people read them, the same in a status, a terminal and a report.

use itertools::Itertools;

/// To three figures: the rest is noise, and would make a status change for nothing.
pub fn rounded(value: f64) -> u64 {
    let whole = value as u64;
    let unit = 10_u64.pow(whole.checked_ilog10().unwrap_or(0).saturating_sub(2));
    whole.saturating_add(unit / 2) / unit * unit
}

/// Such as `958 Mbit/s`.
pub fn rate(bits_per_second: f64) -> String {
    scaled(bits_per_second, 1000.0, &["bit/s", "kbit/s", "Mbit/s", "Gbit/s", "Tbit/s"])
}

/// Such as `12 MiB`.
pub fn bytes(bytes: f64) -> String {
    scaled(bytes, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB", "PiB"])
}

/// Such as `186 ms` or `2 h 5 min`.
pub fn time(seconds: f64) -> String {
    if seconds == 0.0 {
        return "0 s".into();
    }
    if three_figures(seconds) < 100.0 {
        return scaled(seconds * 1e9, 1000.0, &["ns", "µs", "ms", "s"]);
    }
    let pairs = [(1.0, "s", 60, "min", 60), (60.0, "min", 60, "h", 24), (3600.0, "h", 24, "d", u64::MAX)];
    let spelled = pairs.into_iter().find_map(|(length, small, in_large, large, too_many)| {
        let count = (seconds / length).round() as u64;
        (count / in_large < too_many).then(|| match count % in_large {
            0 => format!("{} {large}", count / in_large),
            rest => format!("{} {large} {rest} {small}", count / in_large),
        })
    });
    spelled.unwrap_or_default()
}

/// Such as `1 rank` or `8 ranks`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Such as `ranks 0-4, 6`.
pub fn ranks(numbers: Vec<u32>) -> String {
    const MAX_RANGES: usize = 24;
    let numbers = numbers.into_iter().sorted_unstable().dedup().collect_vec();
    let mut runs = runs(&numbers);
    let text = runs.by_ref().take(MAX_RANGES).map(|(text, _)| text).join(", ");
    let more = Some(runs.map(|(_, length)| length).sum::<usize>()).filter(|&more| more > 0);
    let more = more.map(|more| format!(" and {more} more")).unwrap_or_default();
    format!("rank{} {text}{more}", if numbers.len() > 1 { "s" } else { "" })
}

/// Such as `0-4` and `6`, in the order given, each with its length.
pub fn runs(numbers: &[u32]) -> impl Iterator<Item = (String, usize)> {
    numbers.chunk_by(|a, b| a.checked_add(1) == Some(*b)).map(|run| match run {
        [first, .., last] => (format!("{first}-{last}"), run.len()),
        _ => (run[0].to_string(), 1),
    })
}

/// Text that cannot work a terminal, whoever chose the names in it.
pub fn plain(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// With its first letter in upper case.
pub fn capitalized(sentence: &str) -> String {
    let mut letters = sentence.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

/// The start of `text`, of at most `bytes`.
pub fn clip(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

fn scaled(mut value: f64, factor: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while three_figures(value) >= 1000.0 && unit + 1 < units.len() {
        (value, unit) = (value / factor, unit + 1);
    }
    format!("{} {}", three_figures(value), units[unit])
}

fn three_figures(value: f64) -> f64 {
    format!("{value:.2e}").parse().unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_have_three_digits_and_the_unit_that_fits() {
        assert_eq!([957_834_000.0, 999_700_000.0].map(rate), ["958 Mbit/s", "1 Gbit/s"]);
        assert_eq!([8.0, 12_609_536.0].map(bytes), ["8 B", "12 MiB"]);
        assert_eq!(
            [0.0, 6.1e-5, 0.18642, 61.23, 99.99, 3599.9, 7500.0, 604_800.0, 90_000.0].map(time),
            ["0 s", "61 µs", "186 ms", "61.2 s", "1 min 40 s", "1 h", "2 h 5 min", "7 d", "1 d 1 h"]
        );
    }
}
