//! Objects for tests, written as the API server would send them.

use std::net::Ipv4Addr;
use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use json_patch::jsonptr::Pointer;
use ncclscope_model::{Finding, FindingKind, Location, Measure, Place};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::config::Image;
use crate::inject::{Decision, Injector, NamespaceFacts, NewPod};
use crate::keys::Keys;
use crate::pod::Pod;
use crate::profile::Profile;

pub const NAMESPACE: &str = "team";

/// So many seconds after every fixture was created.
pub fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + seconds).unwrap()
}

fn metadata(name: &str) -> Value {
    json!({"name": name, "namespace": NAMESPACE, "uid": format!("uid-{name}"), "creationTimestamp": at(0)})
}

pub fn profile(name: &str, spec: Value) -> Arc<Profile> {
    Arc::new(Profile::deserialize(json!({"metadata": metadata(name), "spec": spec})).unwrap())
}

pub fn injector() -> Injector {
    static KEYS: LazyLock<Arc<Keys>> = LazyLock::new(|| Keys::generate().unwrap().into());
    let image = Image {
        reference: "ncclscope:test".into(),
        pull_policy: "IfNotPresent".into(),
        pull_secrets: Vec::new(),
    };
    Injector { image, listen: Ipv4Addr::UNSPECIFIED.into(), keys: Some(KEYS.clone()), cluster: String::new() }
}

/// The same link, as the worst of those that share something.
pub fn shared(name: &str, link: Finding) -> Finding {
    let (from, to) = link.location.ends().map(|(from, to)| (from.clone(), to.clone())).unzip();
    Finding { location: Location::of_fields(Some(name.into()), from, to, None), ..link }
}

/// An open finding on the link from node `from` to node `to`, which should carry 2 Gbit/s.
pub fn slow_link(from: u32, to: u32, megabits: u64) -> Finding {
    let place = |rank| Place { rank: Some(rank), node: format!("node{rank}"), ..Place::default() };
    let link = Location::Link { from: place(from), to: place(to) };
    Finding {
        measure: Measure::Rate { measured: Some(megabits * 1_000_000), expected: Some(2_000_000_000) },
        message: format!("it runs at {megabits} Mbit/s"),
        detected_at: at(20),
        ..Finding::new(format!("slow-{from}-{to}"), FindingKind::SlowLink, link, at(10))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct RawPod(pub Value);

pub fn gpu_pod(name: &str) -> RawPod {
    let trainer =
        json!({"name": "trainer", "image": "torch", "resources": {"limits": {"nvidia.com/gpu": "8"}}});
    RawPod(json!({"metadata": metadata(name), "spec": {"containers": [trainer]}}))
}

impl RawPod {
    pub fn with(mut self, pointer: &str, value: Value) -> Self {
        Pointer::parse(pointer).unwrap().assign(&mut self.0, value).unwrap();
        self
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["labels"][key] = json!(value);
        self
    }

    pub fn annotation(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["annotations"][key] = json!(value);
        self
    }

    pub fn owner(self, kind: &str, name: &str) -> Self {
        let uid = format!("uid-{name}");
        let owner = json!({"apiVersion": "v1", "kind": kind, "name": name, "uid": uid, "controller": true});
        self.with("/metadata/ownerReferences", json!([owner]))
    }

    pub fn running(self) -> Self {
        self.with("/spec/nodeName", json!("node0"))
            .with("/status", json!({"phase": "Running", "podIP": "10.0.0.5"}))
    }

    pub fn finished(self, seconds: i64) -> Self {
        let statuses = json!([{"state": {"terminated": {"finishedAt": at(seconds)}}}]);
        self.running().with("/status/phase", json!("Succeeded")).with("/status/containerStatuses", statuses)
    }

    pub fn decision(&self, spec: Value) -> Decision {
        self.decision_in(spec, &NamespaceFacts::default())
    }

    pub fn decision_in(&self, spec: Value, namespace_facts: &NamespaceFacts) -> Decision {
        let seed = self.0["metadata"]["name"].as_str().unwrap_or_default();
        let new_pod = NewPod { pod: &self.0, namespace: NAMESPACE, seed };
        injector().decide(&new_pod, &[profile("all", spec)], namespace_facts).unwrap()
    }

    /// The pod as the webhook leaves it.
    pub fn admitted(mut self, spec: Value) -> Self {
        if let Decision::Inject { patch, .. } = self.decision(spec) {
            json_patch::patch(&mut self.0, &patch).unwrap();
        }
        self
    }

    pub fn view(&self) -> Arc<Pod> {
        Arc::new(Pod::deserialize(&self.0).unwrap())
    }
}
