//! Works the folder's `off` file for the collector. One that a person made is theirs to remove.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use ncclscope_journal::SWITCH_FILE;

/// Ours is a link to the folder itself: that is told from a person's file without opening anything of the job's,
/// and takes no room in a full volume.
const OUR_TARGET: &str = ".";

/// If it fails, the collector's next request asks again.
pub(crate) fn turn(folder: &Path, is_off: bool) {
    let switch = folder.join(SWITCH_FILE);
    if is_off {
        let _ = symlink(OUR_TARGET, switch);
    } else if fs::read_link(&switch).is_ok_and(|target| target == Path::new(OUR_TARGET)) {
        let _ = fs::remove_file(switch);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_switch_is_taken_back() {
        let folder = tempfile::tempdir().unwrap();
        let switch = folder.path().join(SWITCH_FILE);
        let turned = |is_off| {
            turn(folder.path(), is_off);
            switch.exists()
        };
        assert_eq!([true, true, false].map(turned), [true, true, false]);
        fs::write(&switch, "").unwrap();
        assert_eq!([true, false].map(turned), [true, true]);
    }
}
