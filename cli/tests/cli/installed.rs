//! The binary with no other file, as `cargo install` leaves it.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::{Dist, PLUGIN, assert_says, ends_with};

/// Its user's cache and temporary folder are not in the checkout, which a group may be allowed to write.
struct Alone(Dist, TempDir);

impl Alone {
    fn new() -> Self {
        let alone = Self(Dist::new(), tempfile::tempdir_in("/tmp").unwrap());
        fs::set_permissions(&alone.1, Permissions::from_mode(0o700)).unwrap();
        fs::remove_file(alone.0.path(PLUGIN)).unwrap();
        alone
    }

    fn folder(&self, name: &str) -> PathBuf {
        self.1.path().canonicalize().unwrap().join(name)
    }

    fn run(&self) -> Command {
        let mut command = self.0.run(&[], r#"unset LD_LIBRARY_PATH; printf %s "$NCCL_PROFILER_PLUGIN""#);
        command.env("XDG_CACHE_HOME", self.folder("cache")).env("TMPDIR", self.folder("."));
        command.env_remove("NCCLSCOPE_PLUGIN_DIR");
        command
    }
}

fn plugin_of(command: &mut Command) -> PathBuf {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().into()
}

fn is_the_plugin(path: &Path) -> bool {
    let bytes = fs::read(path).unwrap();
    bytes.starts_with(b"\x7fELF") && bytes.windows(15).any(|it| it == b"ncclProfiler_v5")
}

#[test]
fn the_plugin_is_unpacked_into_a_private_folder_and_mended_if_it_is_damaged() {
    let alone = Alone::new();
    let plugin = plugin_of(&mut alone.run());
    assert!(plugin.starts_with(alone.folder("cache")) && is_the_plugin(&plugin), "{plugin:?}");
    assert_eq!(fs::metadata(plugin.parent().unwrap()).unwrap().permissions().mode() & 0o777, 0o700);

    fs::write(&plugin, "damaged").unwrap();
    assert_eq!(plugin_of(&mut alone.run()), plugin);
    assert!(is_the_plugin(&plugin));
}

#[test]
fn a_cache_that_others_could_change_or_that_cannot_be_written_is_passed_over() {
    fn open_up(folder: &Path) {
        fs::set_permissions(folder, Permissions::from_mode(0o777)).unwrap();
    }
    let faults: [fn(&Path, &Path); 4] = [
        |cache, _| open_up(cache),
        |_, private| open_up(private),
        |cache, private| {
            fs::remove_dir_all(private).and_then(|()| symlink(cache, private)).unwrap();
        },
        |cache, _| fs::remove_dir_all(cache).and_then(|()| fs::write(cache, "a file")).unwrap(),
    ];
    for (number, fault) in faults.into_iter().enumerate() {
        let alone = Alone::new();
        fault(&alone.folder("cache"), plugin_of(&mut alone.run()).parent().unwrap());
        let plugin = plugin_of(&mut alone.run());
        assert_eq!(plugin.ancestors().nth(2), Some(&*alone.folder("")), "fault {number}");
        assert!(is_the_plugin(&plugin));
    }
}

#[test]
fn the_user_can_choose_the_folder_and_is_told_if_it_will_not_do() {
    let alone = Alone::new();
    let plugin = plugin_of(alone.run().env("NCCLSCOPE_PLUGIN_DIR", "chosen"));
    assert_eq!(plugin.parent(), Some(&*alone.0.path("chosen")), "the job may change its directory");

    let said = ends_with(125, alone.run().env("NCCLSCOPE_PLUGIN_DIR", "ncclscope/below"));
    assert_says(&said, "cannot put the plugin in NCCLSCOPE_PLUGIN_DIR=ncclscope/below: Not a directory");
}

#[test]
fn a_pod_is_given_the_plugin_that_the_binary_carries() {
    let alone = Alone::new();
    ends_with(0, &mut alone.0.ncclscope(&["agent", "install", "volume"]));
    assert!(is_the_plugin(&alone.0.path("volume").join(PLUGIN)));
}

#[test]
fn bash_completes_commands_and_flags() {
    let dist = Dist::new();
    for (typed, expected) in [("ncclscope ru", "run\n"), ("ncclscope run --slow", "--slow-for\n")] {
        let script = format!(
            r#"source <(./ncclscope completions bash); COMP_WORDS=({typed}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
               _ncclscope ncclscope "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}""#
        );
        let output = Command::new("bash").args(["-c", &script]).current_dir(dist.path("")).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), expected, "{output:?}");
    }
}
