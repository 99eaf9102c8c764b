//! `ncclscope inject`, held against the real webhook and the real kubectl.

use std::process::Command;

use anyhow::Result;
use ncclscope_e2e::{Run, built, in_checkout};
use ncclscope_protocol::proof::{KEY_VARIABLE, POD_UID_VARIABLE};
use ncclscope_server::token;
use serde_json::{Value, json};

use crate::installation::shared;
use crate::tenant::{Tenant, gpu_pod};

const TRAPS: &str = r#"
apiVersion: example.com/v1
kind: Traps
metadata: {name: traps, labels: {read: alike}}
first: &first {p: 1, q: 1}
second: &second {p: 2, r: 2}
merged: [{<<: *first, p: 0}, {<<: [*first, *second]}, {"<<": *first}]
keys: {2001-01-01: 5, twice: 6, twice: 7, "off": 8}
words: [y, yes, ON, off, ~, Null, =, <<, _1, 12:30, 2001-01-01, 2001-01-01T00:00:00Z, 0x]
numbers: [0755, 0o17, -0b11, 1_000, +5, .5, 0xFF]
strings: ["y", "no", "0755", "1_000", "1e3", "12:30", "null", "", " a", "a: b", "a #b", "\tx\ny", "\N\L", "<<"]
tagged: [!!str 5, !!int "5", !!binary aGk=]
empty:
folded: >-
  one
  two

  three
kept: |+
   a

"#;

fn inject(flags: &[&str], manifest: &str) -> Result<String> {
    Command::new(built("ncclscope")?).arg("inject").args(flags).arg("-").run_with(manifest)
}

#[test]
fn yaml_is_read_and_written_as_kubectl_reads_it() -> Result<()> {
    let as_kubectl_reads = |text: &str| -> Result<Value> {
        let mut label =
            shared().kube().kubectl(&["label", "--local", "--filename=-", "--output=json", "read=alike"]);
        Ok(serde_json::from_str(&label.run_with(text)?)?)
    };
    let expected = as_kubectl_reads(TRAPS)?;
    assert_eq!(serde_json::from_str::<Value>(&inject(&["--output=json"], TRAPS)?)?, expected);
    assert_eq!(as_kubectl_reads(&inject(&[], TRAPS)?)?, expected);
    Ok(())
}

#[test]
fn it_prints_what_the_webhook_makes() -> Result<()> {
    let tenant = Tenant::with_profile(shared(), "preview", json!({}))?;
    let mut pod = gpu_pod("p");
    pod["metadata"]["namespace"] = json!("preview");
    pod["spec"]["containers"][0]["command"] = json!(["/usr/sbin/sshd"]);
    let printed = inject(&["--output=json", "--image=example.com/ncclscope:0.1.0"], &pod.to_string())?;
    let printed: Value = serde_json::from_str(&printed)?;
    let mut opted_out = printed.clone();
    opted_out["metadata"]["labels"]["ncclscope.dev/inject"] = json!("false");

    let mut by_webhook = tenant.try_out(&pod)?;
    assert_eq!(tenant.try_out(&printed)?["spec"], by_webhook["spec"]);
    for marks in ["labels", "annotations"] {
        assert_eq!(printed["metadata"][marks], by_webhook["metadata"][marks]);
    }
    // Only the operator has its key and the token to give.
    let variables = by_webhook["spec"]["initContainers"][1]["env"].as_array_mut().unwrap();
    variables.retain(|it| {
        [KEY_VARIABLE, POD_UID_VARIABLE, token::VARIABLE].iter().all(|name| it["name"] != *name)
    });
    assert_eq!(tenant.try_out(&opted_out)?["spec"], by_webhook["spec"]);

    let job = inject(&[], &std::fs::read_to_string(in_checkout("e2e/manifests/job.yaml"))?)?;
    let stored =
        tenant.kubectl(&["create", "--filename=-", "--dry-run=server", "--output=json"]).run_with(&job)?;
    assert!(stored.contains("ncclscope-agent") && stored.contains(r#""kind": "Service""#), "{stored}");
    Ok(())
}
