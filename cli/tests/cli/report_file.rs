//! The file that `--report` names.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::{Dist, assert_says, ends_with};

#[track_caller]
fn assert_is_an_empty_report(path: &Path) {
    let report: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    let empty = json!({"version": 1, "ranks": 0, "nodes": 0, "findings": [], "health": "Unknown", "links": [], "operations": []});
    for (field, value) in empty.as_object().unwrap() {
        assert_eq!(&report[field], value, "{field}");
    }
}

#[test]
fn job_that_fails_without_using_nccl_still_gets_a_report() {
    let dist = Dist::new();
    assert_says(&ends_with(1, &mut dist.run(&["--report", "my run.JSON"], "false")), "No process");
    assert_is_an_empty_report(&dist.path("my run.JSON"));
}

#[test]
fn bad_paths_are_refused_before_the_job() {
    let dist = Dist::new();
    fs::create_dir(dist.path("folder.json")).unwrap();
    symlink("absent/report.json", dist.path("astray.json")).unwrap();
    ends_with(0, Command::new("mkfifo").arg(dist.path("pipe.json")));
    let too_long = "a".repeat(300) + ".json";
    for (path, cause) in [
        ("report.txt", "ends in .json"),
        ("folder.json", "that is a folder"),
        ("new.json/", "that is a folder"),
        ("absent/report.json", "its folder must exist"),
        ("astray.json", "its folder must exist"),
        ("pipe.json", "not a plain file"),
        (&too_long, "too long"),
    ] {
        let said = dist.refusal(&["--report", path], 125);
        assert_says(&said, path);
        assert_says(&said, cause);
    }
}

#[test]
fn earlier_report_is_replaced_behind_its_link_and_stays_private() {
    let dist = Dist::new();
    fs::write(dist.path("kept.json"), "earlier").unwrap();
    fs::set_permissions(dist.path("kept.json"), Permissions::from_mode(0o600)).unwrap();
    symlink("kept.json", dist.path("latest.json")).unwrap();
    ends_with(0, &mut dist.run(&["--report", "latest.json"], "true"));
    assert!(dist.path("latest.json").is_symlink());
    assert_is_an_empty_report(&dist.path("kept.json"));
    assert_eq!(fs::metadata(dist.path("kept.json")).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn report_whose_folder_has_gone_is_saved_elsewhere() {
    let dist = Dist::new();
    fs::create_dir(dist.path("out")).unwrap();
    let said = ends_with(0, &mut dist.run(&["--report", "out/report.json"], "rmdir out"));
    let spare = said.split_once("it is in ").and_then(|(_, rest)| rest.split_once(" instead"));
    assert_is_an_empty_report(Path::new(spare.expect(&said).0));
}
