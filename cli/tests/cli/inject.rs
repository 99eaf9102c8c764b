//! `ncclscope inject`: its arguments, its two streams and its exit status.

use std::fs::{self, File};

use serde_json::Value;

use crate::{Dist, assert_says, ends_with};

const PODS: &str = r#"
{kind: Pod, metadata: {name: gpu}, spec: {containers: [{name: a, resources: {limits: {nvidia.com/gpu: 1}}}]}}
---
{kind: Pod, metadata: {name: "c\epu"}, spec: {containers: [{name: a}]}}
"#;

fn dist() -> Dist {
    let dist = Dist::new();
    fs::write(dist.path("pods.yaml"), PODS).unwrap();
    fs::write(dist.path("profile.yaml"), "kind: NcclProfile\nspec: {detail: Operations}").unwrap();
    dist
}

#[test]
fn objects_go_to_standard_output_and_reasons_to_standard_error() {
    let dist = dist();
    let output = dist.ncclscope(&["inject", "pods.yaml"]).output().unwrap();
    let [printed, said] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{said}");
    let agents: Vec<_> = printed.split("---\n").map(|it| it.contains("name: ncclscope-agent")).collect();
    assert_eq!(agents, [true, false]);
    assert!(said.starts_with("ncclscope: Pod/c pu: not profiled: no container asks for a GPU"), "{said}");
}

#[test]
fn it_reads_standard_input_and_takes_a_profile_an_image_and_a_format() {
    let dist = dist();
    let mut command =
        dist.ncclscope(&["inject", "--profile", "profile.yaml", "--image=a/b:1", "-o", "json", "-"]);
    let output = command.stdin(File::open(dist.path("pods.yaml")).unwrap()).output().unwrap();
    let spec = &serde_json::from_slice::<Value>(&output.stdout).unwrap()["items"][0]["spec"];
    assert_eq!(spec["containers"][0]["env"][2]["value"], "operations");
    assert_eq!(spec["initContainers"][1]["image"], "a/b:1");
}

#[test]
fn an_error_names_its_file() {
    let dist = dist();
    for (arguments, expected) in [
        (&["inject", "absent.yaml"][..], "cannot read absent.yaml: No such file"),
        (&["inject", "--profile", "pods.yaml", "profile.yaml"], "pods.yaml: it holds no NcclProfile"),
        (&["inject", "/dev/zero"], "/dev/zero: it is larger than 16 MiB"),
        (&["inject", "-"], "standard input: it holds no Kubernetes object"),
        (&["inject", "--profile", "-", "-"], "only one of the two files"),
    ] {
        assert_says(&ends_with(1, &mut dist.ncclscope(arguments)), expected);
    }
}
