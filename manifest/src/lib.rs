//! What the webhook would make of a manifest, with no cluster. Each pod template is made into the pod that its
//! controller would create, and that goes through the webhook's own [`Injector`].

#![forbid(unsafe_code)]

mod documents;
mod profiles;
mod search;
#[cfg(test)]
mod tests;
mod train_jobs;
mod workloads;
mod yaml;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::Value;

use ncclscope_operator::config::Image;
use ncclscope_operator::inject::{Decision, Injector, NamespaceFacts, NewPod};
use ncclscope_operator::names::{INJECT_LABEL, namespace_opts_out};
use ncclscope_operator::pod::Pod;
use ncclscope_operator::profile::{Policy, Profile};

use self::train_jobs::Trainer;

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
        let mut file = FileFacts::default();
        for (kind, object) in &objects {
            let name = workloads::name_of(object);
            let maps = &mut file.namespaces.entry(self.namespace_of(object).into()).or_default().config_maps;
            maps.extend(config_map(kind, object).map(|data| (name.into(), data)));
            match &**kind {
                "TrainJob" => file.train_jobs.push((**object).clone()),
                "Namespace" if opts_out(object) => file.opted_out.push(name.into()),
                _ if train_jobs::is_runtime(kind) => file.runtimes.push(format!("{kind}/{name}")),
                _ => {}
            }
        }

        let mut notes = self.notes.clone();
        for (index, (kind, object)) in objects.into_iter().enumerate() {
            notes.extend(self.inject_object(&kind, object, index, &file));
        }
        Ok(Injected { manifest: documents::write(documents, format), notes })
    }

    fn namespace_of<'a>(&'a self, object: &'a Value) -> &'a str {
        let own = object["metadata"]["namespace"].as_str().filter(|name| !name.is_empty());
        own.or(self.profiles[0].metadata.namespace.as_deref()).unwrap_or("default")
    }

    /// `index` is the object's place in its file.
    fn inject_object(&self, kind: &str, object: &mut Value, index: usize, file: &FileFacts) -> Vec<String> {
        let title = format!("{kind}/{}", workloads::name_of(object));
        let templates = workloads::templates(kind, object);
        if templates.is_empty() {
            return Vec::from_iter(file.remark(kind, object).map(|why| format!("{title}: unchanged: {why}")));
        }
        let train_job = train_jobs::user_of(kind, object, &file.train_jobs);
        let namespace = self.namespace_of(train_job.unwrap_or(object)).to_owned();
        // Objects that are named by a prefix can be alike, and still need different ports.
        let index = if object["metadata"]["name"].is_null() { index } else { 0 };
        let mut notes = Vec::new();
        for template in templates {
            let seed = format!("{namespace}/{title}/{index}{}", template.pointer);
            let title =
                if template.role.is_empty() { title.clone() } else { format!("{title} ({})", template.role) };
            let item =
                template.pointer.strip_suffix("/template/spec/template").and_then(|it| object.pointer(it));
            let trainer = train_job.zip(item).and_then(|(job, item)| Trainer::of(job, item));
            let found = object.pointer_mut(&template.pointer).expect("it was found there");
            let before = template.pod(found);
            let mut pod = before.clone();
            trainer.inspect(|trainer| trainer.apply(&mut pod));
            let other_gpus = match train_job {
                None if train_jobs::is_runtime(kind) => {
                    Some("a TrainJob's resourcesPerNode gives it its GPUs, if any: add the TrainJob to this file")
                }
                _ => template.may_get_gpus.then_some(
                    "its containers name no GPU, but its controller may add some. The webhook sees them if it does",
                ),
            };
            match self.admit(&NewPod { pod: &pod, namespace: &namespace, seed: &seed }, other_gpus, file) {
                Ok((mut admitted, warnings)) => {
                    trainer.inspect(|trainer| trainer.undo(&mut admitted, before.clone()));
                    template.write_back(found, &before, admitted);
                    notes.extend(warnings.iter().map(|warning| format!("{title}: {warning}")));
                }
                Err(why) if why.is::<GpusUnknown>() => notes.push(format!("{title}: unchanged: {why}")),
                Err(why) => notes.push(format!("{title}: not profiled: {why:#}")),
            }
        }
        notes
    }

    /// The pod as it is admitted, with warnings, or why it is left alone. `other_gpus` says how it could get GPUs
    /// that it does not show.
    fn admit(
        &self,
        new_pod: &NewPod<'_>,
        other_gpus: Option<&'static str>,
        file: &FileFacts,
    ) -> Result<(Value, Vec<String>)> {
        let is_opted_out = file.opted_out.iter().any(|name| name == new_pod.namespace);
        anyhow::ensure!(!is_opted_out, "its namespace opts out with the label {INJECT_LABEL}");
        let profiles = self.profiles_of(new_pod.namespace)?;
        match self.injector.decide(new_pod, &profiles, &file.namespaces[new_pod.namespace])? {
            Decision::Unmatched => {
                let pod = Pod::read(new_pod.pod)?;
                match other_gpus.filter(|_| Policy::lacks_only_gpu(&profiles, &pod)) {
                    Some(how) => Err(GpusUnknown(how).into()),
                    None => anyhow::bail!(Policy::why_none(&profiles, &pod)),
                }
            }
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

/// The file does not show whether a pod will have GPUs.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct GpusUnknown(&'static str);

/// What a file's objects mean for each other.
#[derive(Default)]
struct FileFacts {
    namespaces: BTreeMap<String, NamespaceFacts>,
    opted_out: Vec<String>,
    train_jobs: Vec<Value>,
    /// Each as `Kind/name`.
    runtimes: Vec<String>,
}

impl FileFacts {
    /// Why an object that has no template is left alone, where that is not plain.
    fn remark(&self, kind: &str, object: &Value) -> Option<String> {
        if kind != "TrainJob" {
            return workloads::remark(kind, object).map(Into::into);
        }
        let (kind, name) = train_jobs::runtime_of(object);
        let runtime = format!("{kind}/{name}");
        (!self.runtimes.contains(&runtime))
            .then(|| format!("its pods' template is in its runtime: add {runtime} to this file"))
    }
}

fn opts_out(namespace: &Value) -> bool {
    namespace["metadata"]["labels"][INJECT_LABEL].as_str().is_some_and(namespace_opts_out)
}

fn config_map(kind: &str, object: &Value) -> Option<BTreeMap<String, String>> {
    let data = (kind == "ConfigMap").then(|| object["data"].clone())?;
    serde_json::from_value::<Option<_>>(data).ok().map(Option::unwrap_or_default)
}
