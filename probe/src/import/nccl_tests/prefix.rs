//! What a launcher or a logger puts before each line: a host, a rank, a pod, the time.

const SEPARATORS: [char; 4] = [' ', ':', '|', ']'];

/// Only nccl-tests' comments show where a prefix ends.
pub(super) fn of_comment(line: &str) -> Option<&str> {
    let (prefix, comment) = line.split_once('#')?;
    (comment.is_empty() || comment.starts_with(' ')).then_some(prefix)
}

pub(super) fn fields(line: &str) -> impl Iterator<Item = &str> {
    line.split(SEPARATORS).filter(|field| !field.is_empty())
}

/// The line without a prefix of the same form as `example`, or all of it if it has none.
pub(super) fn strip<'a>(line: &'a str, example: &str) -> &'a str {
    let rest = fields(example).fold(line, |rest, _| {
        rest.trim_start_matches(SEPARATORS).trim_start_matches(|letter| !SEPARATORS.contains(&letter))
    });
    let end = &example[example.trim_end_matches(SEPARATORS).len()..];
    rest.strip_prefix(end).or(rest.strip_prefix(end.trim_end())).unwrap_or(line)
}
