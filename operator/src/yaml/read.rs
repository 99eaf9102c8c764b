//! YAML in, JSON's values out.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use granit_parser::{Event, Parser, ScalarStyle, Tag};
use k8s_openapi::ByteString;
use serde_json::{Map, Value};

use super::scalar::resolve;

/// Of lists and maps within each other.
pub(crate) const MOST_DEPTH: usize = 100;
/// Aliases of aliases can make gigabytes of a few lines. This is about the memory that all copies may take.
const MOST_COPIED_BYTES: usize = 128 << 20;
const BYTES_OF_A_NODE: usize = 128;

/// Each document that is not empty.
pub(crate) fn read(text: &str) -> Result<Vec<Value>> {
    let mut reader = Reader::default();
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| {
            anyhow!("line {}, column {}: {}", error.marker().line(), error.marker().col() + 1, error.info())
        })?;
        reader.take(event).with_context(|| format!("line {}", span.start.line()))?;
    }
    Ok(reader.documents)
}

#[derive(Default)]
struct Reader {
    documents: Vec<Value>,
    /// The lists and maps that have begun and not ended, the innermost last.
    open: Vec<Open>,
    anchors: HashMap<usize, Node>,
    copied_bytes: usize,
}

#[derive(Clone)]
struct Node {
    value: Value,
    bytes: usize,
    depth: usize,
}

struct Open {
    node: Node,
    anchor: usize,
    /// In a map, the key whose value comes next.
    key: Option<Key>,
}

enum Key {
    Merge,
    Name(String),
}

impl Reader {
    fn take(&mut self, event: Event<'_>) -> Result<()> {
        match event {
            Event::Scalar(text, ScalarStyle::Plain, _, None) if text == "<<" && self.awaits_key() => {
                self.open.last_mut().expect("a map awaits a key").key = Some(Key::Merge);
                Ok(())
            }
            Event::Scalar(text, style, anchor, tag) => {
                let value = scalar(&text, style, tag.as_deref())?;
                self.finish(Node { value, bytes: BYTES_OF_A_NODE + text.len(), depth: 0 }, anchor)
            }
            Event::SequenceStart(_, anchor, _) => self.begin(Value::Array(Vec::new()), anchor),
            Event::MappingStart(_, anchor, _) => self.begin(Value::Object(Map::new()), anchor),
            Event::SequenceEnd | Event::MappingEnd => {
                let Open { node, anchor, .. } = self.open.pop().expect("the parser pairs its events");
                self.finish(node, anchor)
            }
            Event::Alias(anchor) => {
                let node =
                    self.anchors.get(&anchor).context("an alias is inside what it stands for")?.clone();
                self.count_copy(&node)?;
                self.finish(node, 0)
            }
            _ => Ok(()),
        }
    }

    fn awaits_key(&self) -> bool {
        self.open.last().is_some_and(|open| open.node.value.is_object() && open.key.is_none())
    }

    fn begin(&mut self, value: Value, anchor: usize) -> Result<()> {
        self.check_depth(1)?;
        self.open.push(Open { node: Node { value, bytes: BYTES_OF_A_NODE, depth: 1 }, anchor, key: None });
        Ok(())
    }

    fn finish(&mut self, node: Node, anchor: usize) -> Result<()> {
        self.check_depth(node.depth)?;
        if anchor != 0 {
            self.count_copy(&node)?;
            self.anchors.insert(anchor, node.clone());
        }
        match self.open.last_mut() {
            Some(parent) => return parent.take(node),
            None if node.value.is_null() => {}
            None => self.documents.push(node.value),
        }
        Ok(())
    }

    fn check_depth(&self, more: usize) -> Result<()> {
        ensure!(self.open.len() + more <= MOST_DEPTH, "it is nested more than {MOST_DEPTH} deep");
        Ok(())
    }

    fn count_copy(&mut self, node: &Node) -> Result<()> {
        self.copied_bytes += node.bytes;
        ensure!(
            self.copied_bytes <= MOST_COPIED_BYTES,
            "its aliases stand for more than {} MiB",
            MOST_COPIED_BYTES >> 20
        );
        Ok(())
    }
}

impl Open {
    /// Of a key that comes twice the last counts, even if it comes by a merge.
    fn take(&mut self, child: Node) -> Result<()> {
        self.node.bytes += child.bytes;
        self.node.depth = self.node.depth.max(child.depth + 1);
        match (&mut self.node.value, self.key.take()) {
            (Value::Array(items), _) => items.push(child.value),
            (Value::Object(map), Some(Key::Name(name))) => drop(map.insert(name, child.value)),
            (Value::Object(map), Some(Key::Merge)) => merge(map, child.value)?,
            _ => self.key = Some(Key::Name(name(child.value)?)),
        }
        Ok(())
    }
}

/// Of several maps, the first wins.
fn merge(into: &mut Map<String, Value>, maps: Value) -> Result<()> {
    let maps = if let Value::Array(maps) = maps { maps } else { vec![maps] };
    for map in maps.into_iter().rev() {
        let Value::Object(map) = map else { bail!("<< takes a map, or a list of maps") };
        into.extend(map);
    }
    Ok(())
}

fn name(key: Value) -> Result<String> {
    match key {
        Value::String(name) => Ok(name),
        Value::Bool(_) | Value::Number(_) => Ok(key.to_string()),
        Value::Null => bail!("a key is empty or null: put it in quotes"),
        _ => bail!("a list or a map is used as a key. If this is a template with {{{{ }}}}, render it first"),
    }
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value> {
    let bare = || resolve(text).with_context(|| format!("Kubernetes has no number {text}: put it in quotes"));
    match tag.map(Tag::core_suffix) {
        None if style == ScalarStyle::Plain => bare(),
        Some(Some("null" | "bool" | "int" | "float")) => bare(),
        _ if tag.is_some_and(|tag| tag.parts() == ("tag:yaml.org,2002:", "binary")) => {
            let base64 = Value::String(text.split_whitespace().collect());
            let ByteString(bytes) = serde_json::from_value(base64).context("!!binary takes base64")?;
            Ok(String::from_utf8_lossy(&bytes).into())
        }
        _ => Ok(text.into()),
    }
}
