//! The profiles of a file.

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::documents;
use ncclscope_operator::profile::{Profile, Spec};

const KIND: &str = "NcclProfile";
/// Each is tried on each pod.
const MAX_PROFILES: usize = 100;

pub(super) fn default() -> Profile {
    serde_json::from_value(json!({"metadata": {"name": "default"}})).expect("every field is optional")
}

/// Also returns a note for each field that is ignored. Objects of other kinds are passed over.
pub(super) fn read(bytes: &[u8]) -> Result<(Vec<Profile>, Vec<String>)> {
    let (mut profiles, mut notes) = (Vec::new(), Vec::new());
    for (kind, object) in documents::read(bytes)?.iter_mut().flat_map(documents::objects) {
        if kind == KIND || (kind.is_empty() && object.get("spec").is_some()) {
            ensure!(profiles.len() < MAX_PROFILES, "it holds more than {MAX_PROFILES} profiles");
            let mut profile = default();
            let field = |name| object["metadata"][name].as_str().map(String::from);
            profile.metadata.name = field("name").or(profile.metadata.name);
            profile.metadata.namespace = field("namespace");
            let title = format!("{KIND}/{}", profile.name());
            let (spec, unknown) = Spec::check(&object["spec"]).context(title.clone())?;
            notes.extend(unknown.iter().map(|path| format!("{title}: {path} is unknown, and is ignored")));
            profiles.push(Profile { spec: Ok(spec), ..profile });
        }
    }
    ensure!(!profiles.is_empty(), "it holds no {KIND}");
    Ok((profiles, notes))
}
