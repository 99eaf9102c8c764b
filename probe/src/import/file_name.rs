//! NetPIPE and perftest name no host, so the hosts come from a name like `np_gpu1_gpu2.out` or `left-to-right.out`.

use std::path::Path;

/// Without its folder and its ending.
pub(super) fn stem(file: &str) -> &str {
    let name = Path::new(file).file_name().and_then(|name| name.to_str()).unwrap_or(file);
    [".out", ".txt", ".log", ".np", ".json"].iter().find_map(|end| name.strip_suffix(end)).unwrap_or(name)
}

pub(super) fn hosts(stem: &str) -> Option<[String; 2]> {
    let is_host = |word: &str| {
        word.starts_with(char::is_alphabetic) && word.ends_with(|last: char| last.is_ascii_digit())
    };
    let mut words = stem.rsplit('_');
    let last_two = words
        .next()
        .zip(words.next())
        .map(|(to, from)| (from, to))
        // Of three, as in `gpu1_gpu2_day2`, any two could be the hosts.
        .filter(|(from, to)| is_host(from) && is_host(to) && !words.next().is_some_and(is_host));
    let (from, to) = stem.split_once("-to-").or(stem.split_once("_to_")).or(last_two)?;
    Some([from.to_owned(), to.to_owned()])
}

/// What the ends are called where nothing names them.
pub(super) fn unnamed_hosts(file: &str) -> [String; 2] {
    ["sender", "receiver"].map(|role| format!("{file} ({role})"))
}
