//! The manual says what the code does.

use std::collections::BTreeSet;
use std::path::PathBuf;

use clap::CommandFactory;
use clap::error::ErrorKind;
use regex::Regex;

use super::{assert_generated, commands, files, in_checkout, literals, read, schemas};

fn pages() -> Vec<(PathBuf, String)> {
    let paths = [vec![in_checkout("README.md")], files("docs", ".md"), files("e2e", ".md")].concat();
    paths.into_iter().map(|path| (path.clone(), read(path))).collect()
}

/// The first group of each match.
fn found<'a>(pattern: &str, text: &'a str) -> Vec<&'a str> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|groups| groups.get(1).unwrap().as_str()).collect()
}

/// As GitHub makes them of headings.
fn anchors(page: &str) -> Vec<String> {
    let is_kept = |letter: &char| letter.is_alphanumeric() || ['-', '_'].contains(letter);
    let anchor = |heading: &str| heading.to_lowercase().replace(' ', "-").chars().filter(is_kept).collect();
    found("(?m)^#+ (.+)$", page).into_iter().map(anchor).collect()
}

#[test]
fn the_reference_matches_the_code() {
    assert_generated("docs/commands.md", &commands::reference());
    assert_generated("docs/resources.md", &schemas::reference());
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for (path, page) in pages() {
        for link in found(r"\]\(([^):]+)\)", &page) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            if !target.exists() || !anchor.is_empty() && !anchors(&read(target)).contains(&anchor.into()) {
                broken.push(format!("{}: {link}", path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_metrics_that_are_documented_are_those_that_are_exported() {
    let manual = String::from_iter(pages().into_iter().map(|(_, page)| page));
    let names = found(r"`(ncclscope_[a-z_]*[a-z])[`{]", &manual).into_iter();
    let documented = BTreeSet::from_iter(names.map(|name| name.trim_end_matches("_bucket")));
    let metrics = literals::metrics().join("\n");
    let exported = BTreeSet::from_iter(found("(ncclscope_[a-z_]+)", &metrics));
    assert_eq!(Vec::from_iter(documented.symmetric_difference(&exported)), [&""; 0]);
}

#[test]
fn every_command_that_is_shown_is_accepted() {
    let (mut tried, mut refused) = (0, Vec::new());
    for (path, page) in pages() {
        let scripts = found("(?s)```sh\n(.*?)```", &page).concat().replace("\\\n", " ");
        for arguments in found(r"(?m)(?:^|^[a-z/]+/|^srun [^#\n]*? )ncclscope ([^|>&;\n]+)", &scripts) {
            let words = shlex::split(arguments).unwrap_or_else(|| panic!("cannot split {arguments}"));
            let outcome =
                crate::Command::command().try_get_matches_from([vec![String::new()], words].concat());
            // A value may be a placeholder.
            let is_fine = [ErrorKind::ValueValidation, ErrorKind::DisplayHelp, ErrorKind::DisplayVersion];
            let refusal = outcome.err().filter(|error| !is_fine.contains(&error.kind()));
            refused.extend(refusal.map(|error| format!("{}: {arguments}: {error}", path.display())));
            tried += 1;
        }
    }
    assert!(tried >= 5 && refused.is_empty(), "of {tried}:\n{}", refused.join("\n"));
}

#[test]
fn every_make_target_that_is_named_exists() {
    let makefile = read("Makefile");
    let rules = found("(?m)^([a-z][a-z -]*):", &makefile).join(" ");
    for (path, page) in pages() {
        for target in found("(?m)(?:^|`)make ([a-z-]+)(?:$|`| +[#&A-Z])", &page) {
            assert!(rules.split(' ').any(|rule| rule == target), "{}: make {target}", path.display());
        }
    }
}
