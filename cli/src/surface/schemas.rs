//! The resources' fields and the chart's values, as their schemas have them.

use ncclscope_manifest::{Format, Preview};
use serde_json::Value;

use super::{cell, files, read};

/// Each resource's kind, version and schema.
fn resources() -> Vec<(String, String, Value)> {
    let mut resources = Vec::new();
    // The profile comes first.
    for file in files("crds", ".yaml").iter().rev() {
        let json = Preview::new("any").unwrap().inject(read(file).as_bytes(), Format::Json).unwrap().manifest;
        let spec = serde_json::from_str::<Value>(&json).unwrap()["spec"].take();
        for version in spec["versions"].as_array().unwrap() {
            let schema = version["schema"]["openAPIV3Schema"].clone();
            resources.push((text(&spec["names"]["kind"]), text(&version["name"]), schema));
        }
    }
    resources
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// A schema's fields at any depth, each before its own. `root` is what a `$ref` points into.
fn fields<'a>(path: &str, schema: &'a Value, root: &'a Value) -> Vec<(String, &'a Value)> {
    let named = schema["properties"].as_object().into_iter().flatten();
    let named = named.map(|(name, field)| (format!("{path}.{name}"), field));
    let unnamed = [("[]", &schema["items"]), (".*", &schema["additionalProperties"])];
    let unnamed =
        unnamed.into_iter().filter(|(_, it)| it.is_object()).map(|(at, it)| (format!("{path}{at}"), it));
    let mut all = Vec::new();
    for (path, field) in named.chain(unnamed) {
        let field = field["$ref"].as_str().and_then(|to| root.pointer(&to[1..])).unwrap_or(field);
        all.push((path.clone(), field));
        all.extend(fields(&path, field, root));
    }
    all
}

fn types(field: &Value) -> Vec<String> {
    match &field["type"] {
        Value::Array(types) => types.iter().map(text).collect(),
        Value::String(one) => vec![one.clone()],
        _ if field["x-kubernetes-int-or-string"] == true => vec!["integer".into(), "string".into()],
        _ => vec!["any".into()],
    }
}

fn choices(field: &Value) -> Vec<String> {
    let all =
        [&field["enum"], &field["propertyNames"]["enum"]].into_iter().filter_map(Value::as_array).flatten();
    all.filter(|choice| !choice.is_null()).map(text).collect()
}

pub(super) fn reference() -> String {
    let mut page = String::from(
        "# Resources\n\nThis page is generated from the definitions in `crds/`. `kubectl explain` says the same.\n",
    );
    for (kind, version, schema) in resources() {
        page += &format!("\n## {kind}\n\n`ncclscope.dev/{version}`. {}\n", text(&schema["description"]));
        for part in ["spec", "status"] {
            page += &format!("\n### {kind} {part}\n\n| Field | Type | Meaning |\n| --- | --- | --- |\n");
            page.extend(rows(&schema["properties"][part]));
        }
    }
    page
}

fn rows(schema: &Value) -> Vec<String> {
    let fields = fields("", schema, schema);
    let named = fields.iter().filter(|(path, _)| !path.ends_with([']', '*']));
    let (mut rows, mut shown) = (Vec::new(), Vec::<(&str, &Value)>::new());
    let mut passed_over = String::from("none yet");
    for (path, field) in named {
        if path.strip_prefix(&passed_over).is_some_and(|rest| rest.starts_with(['.', '['])) {
            continue;
        }
        let mut meaning = text(&field["description"]);
        let inner = field.get("items").unwrap_or(field);
        if let Some(parts) = inner.get("properties") {
            match shown.iter().find(|(_, earlier)| *earlier == parts) {
                Some((like, _)) => {
                    meaning += &format!(" Its fields are those of `{}`.", &like[1..]);
                    passed_over.clone_from(path);
                }
                None => shown.push((path, parts)),
            }
        }
        let choices = choices(inner);
        let one = if choices.is_empty() {
            types(inner).join(" or ")
        } else {
            format!("`{}`", choices.join("`, `"))
        };
        let kind = if field["type"] == "array" { format!("list of {one}") } else { one };
        rows.push(format!("| `{}` | {kind} | {} |\n", &path[1..], cell(&meaning)));
    }
    rows
}
