//! Makes a report fit to leave the organisation. A report never holds a job's arguments, annotations, variables or
//! source, and of its environment only a fixed list. This deals with the text that others choose: the paths in stacks,
//! and credentials that have strayed into a name or a Node's condition.

use std::sync::LazyLock;

use anyhow::Result;
use ncclscope_report::Report;
use regex::Regex;
use serde_json::Value;

/// Each keeps its first group, and loses the rest.
const CREDENTIALS: [&str; 7] = [
    r"(://)[^\s/]+@",
    r"(://[^\s?]+\?)\S+",
    r"(?i)(\b(?:bearer|basic) )[\w.~+/=-]{12,}",
    r#"(?i)((?:token|secret|password|passwd|credentials?|(?:api|access|private|secret)[_-]?key)["']?\s*[=:]\s*)(?:"[^"]*"|'[^']*'|\S+)"#,
    r"()eyJ[\w-]{8,}\.[\w.-]+",
    r"()(?:(?:hf|gh[opsu]|github_pat|wandb_v1)_\w{16,}|(?:glpat|nvapi|xox[abps]|sk-ant|sk-proj)-[\w-]{16,}|\bsk-\w{20,}|A[KS]IA[0-9A-Z]{16}|AIza[\w-]{30,})",
    r"(?s)()-----BEGIN [A-Z ]*PRIVATE KEY.*",
];

pub(super) fn redacted(report: &Report) -> Result<Report> {
    // What this release does not know, it cannot vouch for. A comparison names the user's files.
    let mut report = Report { other: serde_json::Map::new(), comparison: None, ..report.clone() };
    let stacks = report.findings.iter_mut().flat_map(|it| &mut it.evidence).filter(|it| it.kind == "Stack");
    stacks.flat_map(|stack| &mut stack.lines).for_each(|frame| *frame = without_folders(frame));
    let mut json = serde_json::to_value(report)?;
    redact_strings(&mut json);
    Ok(serde_json::from_value(json)?)
}

fn redact_strings(json: &mut Value) {
    match json {
        Value::String(text) => redact(text),
        Value::Array(items) => items.iter_mut().for_each(redact_strings),
        Value::Object(fields) => fields.values_mut().for_each(redact_strings),
        _ => {}
    }
}

fn redact(text: &mut String) {
    static PATTERNS: LazyLock<[Regex; CREDENTIALS.len()]> =
        LazyLock::new(|| CREDENTIALS.map(|pattern| Regex::new(pattern).expect("it is tested")));
    for pattern in PATTERNS.iter() {
        *text = pattern.replace_all(text, "${1}[redacted]").into_owned();
    }
}

/// Of `function (file:line)`, keeps a file's place in its Python package. Any other path or URL is cut to the file's
/// own name. Code that was compiled from a string can be called anything, and loses its name.
fn without_folders(frame: &str) -> String {
    static FILE: LazyLock<Regex> = LazyLock::new(|| {
        let (in_package, built_in, elsewhere) = (
            r"((?:[A-Za-z_]\w*/)*[\w.-]+\.py)",
            r"(<string>|<stdin>|<frozen [\w.]+>)",
            r"(?:[^?#]*/)?([\w.-]+\.py)(?:[?#].*)?",
        );
        Regex::new(&format!(r"^(?:{in_package}|{built_in}|{elsewhere}|.*)(:\d+)\)$")).expect("it is tested")
    });
    let Some((function, rest)) = frame.split_once(" (") else { return frame.into() };
    let mut place = String::new();
    if let Some(found) = FILE.captures(rest) {
        found.expand("$1$2$3$4", &mut place);
    }
    format!("{function} ({}{place})", if place.is_empty() || place.starts_with(':') { "…" } else { "" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_keeps_its_package_and_no_other_folder() {
        for (frame, kept) in [
            ("wait (torch/distributed/c10d.py:12)", "wait (torch/distributed/c10d.py:12)"),
            ("<module> (/home/ann/s3cret/train.py:7)", "<module> (train.py:7)"),
            ("load (runs/0a-s3cret/data.py:7)", "load (data.py:7)"),
            ("load (https://ann:s3cret@host/data.py?sig=a/s3cret.py:7)", "load (data.py:7)"),
            ("load (data.py?sig=s3cret:7)", "load (data.py:7)"),
            ("_find (<frozen importlib._bootstrap>:9)", "_find (<frozen importlib._bootstrap>:9)"),
            ("<module> (login('s3cret'):1)", "<module> (…:1)"),
            ("load (/a/path/that/was/cut/s3cr", "load (…)"),
        ] {
            assert_eq!(without_folders(frame), kept);
        }
    }

    #[test]
    fn credentials_go_and_what_a_vendor_needs_stays() {
        let redacted = |text: &str| {
            let mut text = text.to_owned();
            redact(&mut text);
            text
        };
        let filler = "s3cret".repeat(6);
        for secret in [
            "see https://ann:s3cret@bmc/log".into(),
            "s3://bucket/log?X-Amz-Signature=s3cret".into(),
            "HF_TOKEN=s3cret".into(),
            r#"{"apiKey": "my s3cret"}"#.into(),
            format!("Authorization: Bearer {filler}"),
            format!("eyJ{filler}.{filler}.{filler}"),
            format!("run_hf_{filler}"),
            format!("sk-proj-{filler}"),
            "-----BEGIN EC PRIVATE KEY----- s3cret".into(),
        ] {
            assert!(
                !redacted(&secret).contains("s3cret") && redacted(&secret).contains("[redacted]"),
                "{secret}"
            );
        }
        for needed in [
            "get_token (transformers/tokenization_utils.py:12)",
            "2 × tokenizer: sleeping in futex_wait",
            "sk-learn-training-worker-0-abcde",
            "GPU-8f1c2a34-5b6d-4e7f-8a9b-0c1d2e3f4a5b",
            "node3 has GpuXid: Xid 79 on 0000:9d:00.0, see https://docs.example.com/xid",
        ] {
            assert_eq!(redacted(needed), needed);
        }
    }
}
