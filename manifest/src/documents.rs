//! A file's bytes in, Kubernetes objects out, and back.

use anyhow::{Result, anyhow, bail, ensure};
use serde_json::{Value, json};

use super::{Format, MAX_BYTES};
use crate::yaml;

/// Each has a kind. A List stays one document.
pub(super) fn read(bytes: &[u8]) -> Result<Vec<Value>> {
    ensure!(bytes.len() <= MAX_BYTES, "it is larger than {} MiB: split it", MAX_BYTES >> 20);
    let mut documents = Vec::new();
    let text = text(bytes)?;
    for value in values(&text).map_err(|error| anyhow!("{error:#}{}", hint(&text)))? {
        match value {
            Value::Array(items) => documents.extend(items),
            value => documents.push(value),
        }
    }
    ensure!(!documents.is_empty(), "it holds no Kubernetes object");
    Ok(documents)
}

pub(super) fn check_kind(document: &Value) -> Result<()> {
    ensure!(document.is_object(), "it is not a Kubernetes object, with an apiVersion and a kind");
    ensure!(document["kind"].as_str().is_some_and(|kind| !kind.is_empty()), "it has no kind");
    Ok(())
}

/// The objects of a document: itself, or the items of a List. Those of a `PodList` need not give their kind.
pub(super) fn objects(document: &mut Value) -> Vec<(String, &mut Value)> {
    fn collect<'a>(object: &'a mut Value, implied: &str, into: &mut Vec<(String, &'a mut Value)>) {
        let kind = object["kind"].as_str().unwrap_or(implied).to_owned();
        match kind.strip_suffix("List").filter(|_| object["items"].is_array()) {
            Some(implied) => {
                object["items"].as_array_mut().into_iter().flatten().for_each(|it| collect(it, implied, into))
            }
            None => into.push((kind, object)),
        }
    }
    let mut objects = Vec::new();
    collect(document, "", &mut objects);
    objects
}

pub(super) fn write(documents: Vec<Value>, format: Format) -> String {
    match (format, &documents[..]) {
        (Format::Yaml, _) => documents.iter().map(yaml::write).collect::<Vec<_>>().join("---\n"),
        (Format::Json, [only]) => format!("{only:#}\n"),
        (Format::Json, _) => {
            // kubectl takes no List within a List.
            let items = documents.into_iter().flat_map(|mut document| match document.get_mut("items") {
                Some(Value::Array(items)) if items.iter().all(|it| it["kind"].is_string()) => {
                    std::mem::take(items)
                }
                _ => vec![document],
            });
            format!("{:#}\n", json!({"apiVersion": "v1", "kind": "List", "items": Value::from_iter(items)}))
        }
    }
}

/// PowerShell's `>` writes UTF-16, and `cat` leaves each file's byte order mark at the start of a line.
fn text(bytes: &[u8]) -> Result<String> {
    let (text, encoding, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    let line = || text.lines().take_while(|line| !line.contains(char::REPLACEMENT_CHARACTER)).count() + 1;
    ensure!(!is_damaged, "line {} is not {}: save the file as UTF-8", line(), encoding.name());
    ensure!(!text.contains('\0'), "it is not text, or is UTF-16 with no byte order mark: save it as UTF-8");
    Ok(text.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n"))
}

/// JSON is YAML, except that its values may follow each other with nothing between.
fn values(text: &str) -> Result<Vec<Value>> {
    if !text.trim_start().starts_with(['{', '[']) {
        return yaml::read(text);
    }
    match serde_json::Deserializer::from_str(text).into_iter().collect::<Result<Vec<Value>, _>>() {
        Ok(values) if values.iter().all(|value| depth(value) <= yaml::MAX_DEPTH) => Ok(values),
        Ok(_) => bail!("it is nested more than {} deep", yaml::MAX_DEPTH),
        Err(as_json) => {
            yaml::read(text).map_err(|as_yaml| anyhow!("as JSON, {as_json}; as YAML, {as_yaml:#}"))
        }
    }
}

/// What comes along when a manifest is copied from a web page, and is hard to see from a parser's complaint.
fn hint(text: &str) -> String {
    let flaw = |line: &str| match line {
        _ if line.starts_with("```") => Some("is Markdown's fence: remove it"),
        _ if line.contains("{{") && !line.contains(['"', '\'']) => Some("is a template's: render it first"),
        _ => line.contains('\u{a0}').then_some("has a no-break space: type an ordinary one"),
    };
    let first =
        (1..).zip(text.lines()).find_map(|(number, line)| Some(format!(". Line {number} {}", flaw(line)?)));
    first.unwrap_or_default()
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}
