//! A module that depends on one that depends on it cannot be read, tested or moved alone.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

/// Of a file, or of all below a folder, without tests and comments.
fn source(path: PathBuf) -> String {
    if let Ok(entries) = fs::read_dir(&path) {
        return entries.map(|entry| source(entry.unwrap().path())).collect();
    }
    let is_code = path.extension().is_some_and(|it| it == "rs") && !path.ends_with("tests.rs");
    let text = if is_code { fs::read_to_string(path).unwrap() } else { String::new() };
    let lines = text.lines().take_while(|line| *line != "mod tests {");
    lines.filter(|line| !line.trim_start().starts_with("//")).flat_map(|line| [line, "\n"]).collect()
}

/// The crate's top modules, each with those that it names.
fn dependencies(name: &str) -> BTreeMap<String, BTreeSet<String>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(name).join("src");
    let paths = Regex::new(r"\bcrate::(?:\{([^;]*)\};|(\w+))").unwrap();
    let modules = fs::read_dir(folder).unwrap().map(|entry| {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let text = if path.is_file() { source(path).replace("super::", "crate::") } else { source(path) };
        let named = paths.captures_iter(&text).flat_map(|found| {
            let items = found.get(1).or(found.get(2)).unwrap().as_str().split(',');
            items.map(|item| item.trim().split("::").next().unwrap().to_owned())
        });
        (module.clone(), named.filter(|other| *other != module).collect())
    });
    modules.filter(|(module, _)| module != "fixtures").collect()
}

#[test]
fn modules_depend_on_each_other_one_way() {
    for name in ["operator", "diagnosis", "collector"] {
        let mut left = dependencies(name);
        assert!(left.values().flatten().any(|used| left.contains_key(used)), "{name} was not understood");
        while let Some((leaf, _)) = left.iter().find(|(_, used)| !used.iter().any(|it| left.contains_key(it)))
        {
            left.remove(&leaf.clone());
        }
        assert!(left.is_empty(), "these modules of {name} are in a cycle, or depend on one: {left:#?}");
    }
}
