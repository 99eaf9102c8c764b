//! JSON's values in, YAML out, which means the same to readers of versions 1.1 and 1.2.
//!
//! serde_yaml cannot be told to quote a string, and would leave `on` bare. So a string that needs quotes is
//! given a mark that only double quotes can hold, and the mark is taken out of the result.

use serde_json::Value;

use super::scalar::resolve;

/// A control character, and how it is written in double quotes.
const BELL: (&str, &str) = ("\x07", r"\a");

/// One document.
pub(crate) fn write(document: &Value) -> String {
    // Being made from the document, it cannot be in it.
    let tag = crate::names::digest(&[&document.to_string()]);
    let marked = mark_all(document, &format!("{}{tag}", BELL.0));
    serde_yaml::to_string(&marked).expect("JSON is YAML").replace(&format!("{}{tag}", BELL.1), "")
}

fn mark_all(value: &Value, mark: &str) -> serde_yaml::Value {
    let text = |text: &str| if needs_quotes(text) { format!("{mark}{text}").into() } else { text.into() };
    match value {
        Value::String(string) => text(string),
        Value::Array(items) => items.iter().map(|item| mark_all(item, mark)).collect(),
        Value::Object(fields) => serde_yaml::Value::Mapping(
            fields.iter().map(|(key, value)| (text(key), mark_all(value, mark))).collect(),
        ),
        other => serde_yaml::to_value(other).expect("JSON is YAML"),
    }
}

fn needs_quotes(text: &str) -> bool {
    // Other readers of version 1.1 take these for times and dates.
    let is_like_a_time = text.trim_start_matches(['+', '-']).starts_with(|c: char| c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_digit() || "+-_.: \ttTZ".contains(c));
    // The two versions differ on these ends of line.
    let has_odd_line_end = text.contains(['\u{85}', '\u{2028}', '\u{2029}']);
    is_like_a_time
        || has_odd_line_end
        || ["<<", "="].contains(&text)
        || resolve(text).is_none_or(|it| it != text)
}
