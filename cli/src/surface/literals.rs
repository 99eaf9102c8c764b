//! Names that no parser or schema lists, found where the product's source spells them.

use std::sync::LazyLock;

use regex::Regex;

use super::{files, read};

const CRATES: [&str; 4] = ["agent", "cli", "metrics", "operator"];

/// Without comments and tests, where a name could live on after the product has dropped it.
static SOURCE: LazyLock<String> = LazyLock::new(|| {
    let mut source = String::new();
    for file in CRATES.iter().flat_map(|name| files(&format!("{name}/src"), ".rs")) {
        if file.ends_with("tests.rs") || file.parent().is_some_and(|folder| folder.ends_with("surface")) {
            continue;
        }
        let text = read(file);
        let lines = text.lines().take_while(|line| *line != "mod tests {");
        source.extend(lines.filter(|line| !line.trim_start().starts_with("//")).map(str::trim));
    }
    source
});

/// Each match of `pattern`, put into `form` as in `Regex::replace`.
fn spelled(pattern: &str, form: &str) -> Vec<String> {
    let pattern = Regex::new(pattern).unwrap();
    pattern.find_iter(&SOURCE).map(|found| pattern.replace(found.as_str(), form).into()).collect()
}

/// Each with its type.
pub(super) fn metrics() -> Vec<String> {
    let ours = spelled(r#"Metric::([a-z]+)\("([a-z0-9_]+)""#, "$2 $1");
    let mosaics =
        spelled(r#": (counter|gauge|histogram) "([a-z0-9_]+)" "([A-Za-z_]*)""#, "nccl_profiler_$2$3 $1");
    [ours, mosaics].concat()
}
