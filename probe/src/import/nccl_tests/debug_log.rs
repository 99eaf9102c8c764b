//! Takes out the messages of `NCCL_DEBUG`, which can land in the middle of any line, and joins what they split.

use std::borrow::Cow;
use std::collections::HashSet;

use super::line::LogLine;
use super::prefix;
use crate::import::files::MAX_LINE_BYTES;

const LEVELS: [&str; 5] = ["INFO ", "WARN ", "ATTN ", "TRACE ", "CALL "];
const MAX_HOST_BYTES: usize = 255;

/// The lines as nccl-tests wrote them.
pub(super) fn remove<'a>(lines: &[&'a str]) -> Vec<Cow<'a, str>> {
    let hosts = Hosts::of(lines);
    let (mut whole, mut unfinished, mut example) = (Vec::new(), None::<String>, "");
    for (index, &line) in lines.iter().enumerate() {
        let before = hosts.before_message(line);
        let own = before.unwrap_or(line);
        let comment = prefix::of_comment(own);
        example = comment.unwrap_or(example);
        let is_blank = |text| prefix::strip(text, example).trim().is_empty();
        // A warning begins with a line break of its own.
        let warning = lines.get(index + 1).filter(|next| next.contains(" NCCL WARN "));
        let is_cut =
            before.is_some() || warning.and_then(|it| hosts.before_message(it)).is_some_and(is_blank);

        // The end of a test's name reads as a mention.
        let is_known =
            |text: &str| LogLine::parse(text).is_some_and(|line| !matches!(line, LogLine::Mention(_)));
        let is_ended = |head: &mut String| {
            comment.is_some() || head.len() > MAX_LINE_BYTES || (is_known(own) && is_known(head))
        };
        whole.extend(unfinished.take_if(is_ended).map(Cow::Owned));
        match &mut unfinished {
            None if is_cut => unfinished = (!is_blank(own)).then(|| own.to_owned()),
            None => whole.push(line.into()),
            Some(head) if is_cut => head.push_str(prefix::strip(own, example)),
            Some(head) => {
                let joined = [head, prefix::strip(line, example)].concat();
                // Otherwise this line is some other program's, and the rest is yet to come.
                if is_known(&joined) {
                    whole.push(joined.into());
                    unfinished = None;
                }
            }
        }
    }
    whole.extend(unfinished.map(Cow::Owned));
    whole
}

/// A message begins with its host's name, and nothing parts that from the text before it.
#[derive(Default)]
struct Hosts<'a> {
    of_ranks: HashSet<&'a str>,
    /// Some of these have other text stuck to their front.
    of_messages: HashSet<&'a str>,
}

impl<'a> Hosts<'a> {
    fn of(lines: &[&'a str]) -> Self {
        let mut hosts = Self::default();
        for &line in lines {
            if let Some(through_host) = through_host(line) {
                hosts.of_messages.insert(last_name(through_host));
            } else if let Some(LogLine::RankLine(rank)) = LogLine::parse(line) {
                hosts.of_ranks.insert(rank.node);
            }
        }
        hosts
    }

    /// `None` if the line has no message.
    fn before_message(&self, line: &'a str) -> Option<&'a str> {
        let Some(through_host) = through_host(line) else {
            return line.split_once("NCCL version ").map(|(before, _)| before);
        };
        let name = last_name(through_host);
        let endings = || (0..name.len()).map(|start| &name[start..]);
        let host = endings().find(|host| self.of_ranks.contains(host)).unwrap_or_else(|| {
            let shortest = endings().rfind(|host| self.of_messages.contains(host)).unwrap_or(name);
            shortest.find(char::is_alphabetic).map_or(shortest, |start| &shortest[start..])
        });
        let before = &through_host[..through_host.len() - host.len()];
        // NCCL's own timestamp, as in `[2026-01-02 03:04:05] `, is neither `[0x1b] ` nor `[0000:1b:00] `.
        let bracketed = before.strip_suffix("] ").and_then(|text| text.rsplit_once('['));
        let stamped = bracketed.filter(|(_, time)| time.find(':').is_some_and(|at| at != 4));
        Some(stamped.map_or(before, |(before, _)| before))
    }
}

/// The host and the process that wrote a line's message. Other text may be stuck to the front of the host.
pub(super) fn writer(line: &str) -> Option<(&str, &str)> {
    let through_host = through_host(line).filter(|text| !text.is_empty())?;
    Some((last_name(through_host), line[through_host.len()..].split(':').nth(1)?))
}

/// Of `...node1:77:78 [0] NCCL INFO ...`, all up to the end of `node1`.
fn through_host(line: &str) -> Option<&str> {
    let has_level = |end: usize| LEVELS.iter().any(|level| line[end..].starts_with(level));
    let (start, _) = line.match_indices("NCCL ").find(|(start, word)| has_level(start + word.len()))?;
    let ends = line[..start].rmatch_indices(' ').map(|(end, _)| &line[..end]);
    Some(ends.filter_map(without_number).find_map(without_number).unwrap_or(""))
}

fn without_number(text: &str) -> Option<&str> {
    text.trim_end_matches(|digit: char| digit.is_ascii_digit())
        .strip_suffix(':')
        .filter(|_| !text.ends_with(':'))
}

fn last_name(text: &str) -> &str {
    let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.".contains(byte);
    &text[text.len() - text.bytes().rev().take(MAX_HOST_BYTES).take_while(is_in_name).count()..]
}
