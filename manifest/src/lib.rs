//! What the webhook would make of a manifest, with no cluster. Each pod template is made into the pod that its
//! controller would create, and that goes through the webhook's own [`Injector`].

#![forbid(unsafe_code)]

mod documents;
mod profiles;
#[cfg(test)]
mod tests;
mod workloads;
mod yaml;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::Value;

use ncclscope_operator::config::Image;
use ncclscope_operator::inject::{Decision, Injector, NamespaceFacts, NewPod};
use ncclscope_operator::pod::Pod;
use ncclscope_operator::profile::{Policy, Profile};

/// The largest file that is read.
pub const MAX_BYTES: usize = 16 << 20;

/// How to print objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// A document for each
    Yaml,
    /// One object, or a List of several
    Json,
}

/// The webhook, away from any cluster.
#[derive(Debug)]
pub struct Preview {
    injector: Injector,
    profiles: Vec<Profile>,
    notes: Vec<String>,
}

/// A manifest as the webhook would leave it.
#[derive(Debug)]
pub struct Injected {
    /// Every object of the manifest, changed or not.
    pub manifest: String,
    /// Why pods were left alone, and warnings.
    pub notes: Vec<String>,
}

impl Preview {
    /// With `image` for the added containers, and one profile whose spec is empty.
    pub fn new(image: &str) -> Result<Self> {
        let injector = Injector::offline(Image::named(image)?);
        Ok(Self { injector, profiles: vec![profiles::default()], notes: Vec::new() })
    }

    /// With the NcclProfiles of a file instead.
    pub fn with_profiles(self, file: &[u8]) -> Result<Self> {
        let (profiles, notes) = profiles::read(file)?;
        Ok(Self { profiles, notes, ..self })
    }

    /// Fails only if the file cannot be read as Kubernetes objects.
    pub fn inject(&self, file: &[u8], format: Format) -> Result<Injected> {
        let mut documents = documents::read(file)?;
        for (index, document) in documents.iter().enumerate() {
            documents::check_kind(document).with_context(|| format!("document {}", index + 1))?;
        }
        let objects: Vec<_> = documents.iter_mut().flat_map(documents::objects).collect();
        let mut namespaces: BTreeMap<String, NamespaceFacts> = BTreeMap::new();
        for (kind, object) in &objects {
            let maps = &mut namespaces.entry(self.namespace_of(object).into()).or_default().config_maps;
            if let Some(data) = config_map(kind, object) {
                maps.insert(workloads::name_of(object).into(), data);
            }
        }

        let mut notes = self.notes.clone();
        for (index, (kind, object)) in objects.into_iter().enumerate() {
            let namespace = self.namespace_of(object).to_owned();
            let place =
                ObjectLocation { namespace: &namespace, namespace_facts: &namespaces[&namespace], index };
            notes.extend(self.inject_object(&kind, object, &place));
        }
        Ok(Injected { manifest: documents::write(documents, format), notes })
    }

    fn namespace_of<'a>(&'a self, object: &'a Value) -> &'a str {
        let own = object["metadata"]["namespace"].as_str().filter(|name| !name.is_empty());
        own.or(self.profiles[0].metadata.namespace.as_deref()).unwrap_or("default")
    }

    fn inject_object(&self, kind: &str, object: &mut Value, place: &ObjectLocation<'_>) -> Vec<String> {
        let title = format!("{kind}/{}", workloads::name_of(object));
        let templates = workloads::templates(kind, object);
        if templates.is_empty() {
            let remark = workloads::remark(kind, object);
            return Vec::from_iter(remark.map(|why| format!("{title}: unchanged: {why}")));
        }
        // Objects that are named by a prefix can be alike, and still need different ports.
        let index = if object["metadata"]["name"].is_null() { place.index } else { 0 };
        let mut notes = Vec::new();
        for template in templates {
            let seed = format!("{}/{title}/{index}{}", place.namespace, template.pointer);
            let title =
                if template.role.is_empty() { title.clone() } else { format!("{title} ({})", template.role) };
            let found = object.pointer_mut(&template.pointer).expect("it was found there");
            let pod = template.pod(found);
            match self.admit(&NewPod { pod: &pod, namespace: place.namespace, seed: &seed }, place) {
                Ok((admitted, warnings)) => {
                    workloads::write_back(found, &pod, admitted);
                    notes.extend(warnings.iter().map(|warning| format!("{title}: {warning}")));
                }
                Err(why) => notes.push(format!("{title}: not profiled: {why:#}")),
            }
        }
        notes
    }

    /// The pod as it is admitted, with warnings, or why it is left alone.
    fn admit(&self, new_pod: &NewPod<'_>, place: &ObjectLocation<'_>) -> Result<(Value, Vec<String>)> {
        let profiles = self.profiles_of(place.namespace)?;
        match self.injector.decide(new_pod, &profiles, place.namespace_facts)? {
            Decision::Unmatched => anyhow::bail!(Policy::why_none(&profiles, &Pod::read(new_pod.pod)?)),
            Decision::Skip { skip_reason, .. } => {
                anyhow::bail!("{} ({})", skip_reason.message(), skip_reason.name())
            }
            Decision::Inject { patch, warnings } => {
                let mut pod = new_pod.pod.clone();
                json_patch::patch(&mut pod, &patch)?;
                Ok((pod, warnings))
            }
        }
    }

    /// A profile that names no namespace is taken to be in each.
    fn profiles_of(&self, namespace: &str) -> Result<Vec<Arc<Profile>>> {
        anyhow::ensure!(namespace != "kube-system", "the webhook is not called for kube-system");
        let here = |profile: &Profile| {
            let mut profile = profile.clone();
            (profile.metadata.namespace.get_or_insert_with(|| namespace.into()) == namespace)
                .then(|| profile.into())
        };
        let profiles: Vec<_> = self.profiles.iter().filter_map(here).collect();
        anyhow::ensure!(!profiles.is_empty(), "no profile is in its namespace, {namespace}");
        Ok(profiles)
    }
}

/// Where an object is, in the cluster and in its file.
struct ObjectLocation<'a> {
    namespace: &'a str,
    namespace_facts: &'a NamespaceFacts,
    index: usize,
}

fn config_map(kind: &str, object: &Value) -> Option<BTreeMap<String, String>> {
    let data = (kind == "ConfigMap").then(|| object["data"].clone())?;
    serde_json::from_value::<Option<_>>(data).ok().map(Option::unwrap_or_default)
}
