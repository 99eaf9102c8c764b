//! A JSON patch that can only add. The API server rejects a pod whose patch does not apply, whatever the
//! failure policy says, so each step is tried on a copy as it is made.

use json_patch::jsonptr::PointerBuf;
use json_patch::{AddOperation, Patch, PatchError, PatchOperation};
use serde_json::{Value, json};

pub(super) struct Additions {
    copy: Value,
    operations: Vec<PatchOperation>,
}

impl Additions {
    pub(super) fn to(original: &Value) -> Self {
        Self { copy: original.clone(), operations: Vec::new() }
    }

    /// Sets a field of the map at `parent`, making the map if need be.
    pub(super) fn set(&mut self, parent: &[&str], key: &str, value: Value) -> Result<(), PatchError> {
        match self.get(parent) {
            None => self.add(parent, json!({key: value})),
            Some(map) if map[key] == value => Ok(()),
            Some(_) => self.add(&[parent, &[key]].concat(), value),
        }
    }

    /// Appends to the list at `path`, making the list if need be. Appending shifts no index.
    pub(super) fn append(&mut self, path: &[&str], item: Value) -> Result<(), PatchError> {
        match self.get(path) {
            None => self.add(path, json!([item])),
            Some(_) => self.add(&[path, &["-"]].concat(), item),
        }
    }

    /// The object as the patch would leave it.
    pub(super) fn result(&self) -> &Value {
        &self.copy
    }

    pub(super) fn finish(self) -> Patch {
        Patch(self.operations)
    }

    fn get(&self, path: &[&str]) -> Option<&Value> {
        self.copy.pointer(pointer(path).as_str()).filter(|value| !value.is_null())
    }

    fn add(&mut self, path: &[&str], value: Value) -> Result<(), PatchError> {
        let operation = PatchOperation::Add(AddOperation { path: pointer(path), value });
        json_patch::patch(&mut self.copy, std::slice::from_ref(&operation))?;
        self.operations.push(operation);
        Ok(())
    }
}

fn pointer(path: &[&str]) -> PointerBuf {
    PointerBuf::from_tokens(path.iter().copied())
}
