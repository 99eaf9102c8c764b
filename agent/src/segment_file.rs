//! The folder's `segment` file, whose last line is the job's own name for what it is doing.

use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use jiff::{SignedDuration, Timestamp};

const FILE_NAME: &str = "segment";
/// Of the file's end, since a job may append to it for weeks.
const MAX_READ_BYTES: u64 = 4096;
const MAX_NAME_BYTES: usize = 80;
/// A file that is being written anew is empty for a moment.
const ENDS_AFTER: SignedDuration = SignedDuration::from_millis(200);

/// What a job says that it is doing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedSegment {
    /// Empty once it has ended one, and begun no other.
    pub name: String,
    /// When it said so.
    pub since: Timestamp,
}

/// The segment that follows the current one, if the file now names another.
pub(crate) fn next(folder: &Path, current: Option<&NamedSegment>, now: Timestamp) -> Option<NamedSegment> {
    let (name, written_at) = read(&folder.join(FILE_NAME)).unwrap_or_default();
    let is_settled = !name.is_empty() || written_at.is_none_or(|at| now.duration_since(at) >= ENDS_AFTER);
    let is_news = name != current.map_or("", |it| &it.name);
    // A file that was moved into place keeps its time.
    let is_plausible = |at: &Timestamp| *at <= now && current.is_none_or(|it| *at >= it.since);
    (is_settled && is_news)
        .then(|| NamedSegment { name, since: written_at.filter(is_plausible).unwrap_or(now) })
}

fn read(path: &Path) -> Option<(String, Option<Timestamp>)> {
    // The job must not be able to make us wait on a pipe, or publish a file of our own.
    let file =
        File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path).ok()?;
    let facts = file.metadata().ok().filter(|it| it.is_file())?;
    let mut end = [0; MAX_READ_BYTES as usize];
    let length = file.read_at(&mut end, facts.len().saturating_sub(MAX_READ_BYTES)).ok()?;
    // Asked again, since it may have been emptied after the first time.
    let written_at = file.metadata().and_then(|it| it.modified()).ok().and_then(|at| at.try_into().ok());
    Some((last_line(&String::from_utf8_lossy(&end[..length])), written_at))
}

fn last_line(text: &str) -> String {
    let line = text.lines().next_back().unwrap_or_default();
    let line = line.replace(|mark: char| mark.is_control() || mark == '\u{feff}', " ");
    let line = line.trim();
    line[..line.floor_char_boundary(MAX_NAME_BYTES)].into()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_name_is_the_last_line_however_it_was_written() {
        for text in ["eval\n", "eval", "train\neval\n", "\u{feff} eval \r\n", "train\n\neval\t\n"] {
            assert_eq!(last_line(text), "eval", "{text:?}");
        }
        assert_eq!(["", "\n", "eval\n\n", "eval\r\n\r\n"].map(last_line), [""; 4]);
        assert_eq!(last_line(&"é".repeat(100)), "é".repeat(40));
    }

    #[test]
    fn a_segment_lasts_until_the_file_has_another_name_or_stays_empty() {
        let folder = tempfile::tempdir().unwrap();
        let (path, start) = (folder.path().join(FILE_NAME), Timestamp::constant(1_800_000_000, 0));
        let at = |millis| start + SignedDuration::from_millis(millis);
        let segment = |name: &str, millis| Some(NamedSegment { name: name.into(), since: at(millis) });
        let after = |current: &Option<NamedSegment>, text: &str, written, now| {
            fs::write(&path, text).unwrap();
            File::open(&path).unwrap().set_modified(at(written).into()).unwrap();
            next(folder.path(), current.as_ref(), at(now))
        };
        assert_eq!(next(folder.path(), None, start), None);
        let eval = after(&None, &("train\n".repeat(9999) + "eval\n"), 1000, 1040);
        assert_eq!(eval, segment("eval", 1000));
        assert_eq!(after(&eval, "eval\n", 2000, 2040), None, "another rank says the same");
        assert_eq!(after(&eval, "", 2000, 2040), None, "and has yet to");
        assert_eq!(after(&eval, "", 2000, 2240), segment("", 2000));
        assert_eq!(after(&eval, "save", 0, 3000), segment("save", 3000), "an old file was moved there");
        fs::remove_file(&path).unwrap();
        assert_eq!(next(folder.path(), eval.as_ref(), at(4000)), segment("", 4000));
    }

    #[test]
    fn a_link_is_not_followed() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("token"), "secret\n").unwrap();
        std::os::unix::fs::symlink("token", folder.path().join(FILE_NAME)).unwrap();
        assert_eq!(next(folder.path(), None, Timestamp::now()), None);
    }
}
