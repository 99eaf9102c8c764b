//! How figures, and text that others wrote, are put in messages.

pub(crate) use ncclscope_model::words::plain;
pub use ncclscope_model::words::{count, rate, time};
use serde::{Deserialize, Deserializer};

/// As in "48 KiB". It is exact, since it names a step of a sweep.
pub fn size(bytes: u64) -> String {
    let units = [(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")];
    match units.into_iter().find(|&(unit, _)| bytes >= unit && bytes.is_multiple_of(unit / 2)) {
        Some((unit, name)) => format!("{} {name}", bytes as f64 / unit as f64),
        None => format!("{bytes} B"),
    }
}

/// The first few, and how many more there are.
pub fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    const MAX_LISTED: usize = 16;
    let mut items = items.into_iter();
    let listed = Vec::from_iter(items.by_ref().take(MAX_LISTED).map(|item| item.to_string())).join(", ");
    match items.count() {
        0 => listed,
        more => format!("{listed} and {more} more"),
    }
}

/// Short, and with nothing that a terminal would act on.
pub(crate) fn printable(text: &str) -> String {
    plain(text).chars().take(700).collect()
}

/// Text from another host, made [`printable`] as it arrives.
pub(crate) fn foreign<'a, D: Deserializer<'a>>(text: D) -> Result<String, D::Error> {
    Ok(printable(&String::deserialize(text)?))
}

pub(crate) fn foreign_option<'a, D: Deserializer<'a>>(text: D) -> Result<Option<String>, D::Error> {
    Ok(Option::<String>::deserialize(text)?.as_deref().map(printable))
}

pub(crate) fn foreign_list<'a, D: Deserializer<'a>>(texts: D) -> Result<Vec<String>, D::Error> {
    Ok(Vec::<String>::deserialize(texts)?.iter().take(8).map(|text| printable(text)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_exact() {
        let sizes = [1, 1000, 1536, 4099, 3 << 19, 1 << 30].map(size);
        assert_eq!(sizes, ["1 B", "1000 B", "1.5 KiB", "4099 B", "1.5 MiB", "1 GiB"]);
    }
}
