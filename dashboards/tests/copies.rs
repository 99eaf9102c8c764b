//! The generated files, which people import by hand and the chart installs.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use ncclscope_dashboards::{alert_rules, any_job_dashboard, fleet_dashboard, probe_dashboard};
use serde_json::Value;

fn copies() -> Vec<(&'static str, Value)> {
    vec![
        ("dashboards/job.json", any_job_dashboard()),
        ("dashboards/fleet.json", fleet_dashboard()),
        ("dashboards/probes.json", probe_dashboard()),
        ("dashboards/alerts.json", alert_rules()),
        ("charts/ncclscope/files/dashboards/fleet.json", fleet_dashboard()),
        ("charts/ncclscope/files/dashboards/probes.json", probe_dashboard()),
        ("charts/ncclscope/files/alerts.json", alert_rules()),
    ]
}

fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

#[test]
fn the_committed_copies_match_their_source() {
    for (copy, json) in copies() {
        let text = format!("{json:#}\n");
        if std::env::var_os("REGENERATE").is_some() {
            fs::write(in_checkout(copy), &text).unwrap();
        }
        assert!(
            fs::read_to_string(in_checkout(copy)).is_ok_and(|committed| committed == text),
            "{copy} is out of date. Run: REGENERATE=1 cargo test --workspace --test copies"
        );
    }
}

#[test]
fn every_metric_that_is_queried_is_documented() {
    let names = |text: &str| -> BTreeSet<String> {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        words.filter(|word| word.starts_with("ncclscope_")).map(|name| name.replace("_bucket", "")).collect()
    };
    let pages = fs::read_dir(in_checkout("docs")).unwrap().flat_map(|page| fs::read_to_string(page?.path()));
    let documented = names(&pages.collect::<String>());
    for (copy, json) in copies() {
        let queried = names(&json.to_string().replace("\\n", " "));
        assert_eq!(queried.difference(&documented).collect::<Vec<_>>(), [""; 0], "in {copy}");
    }
}

#[test]
fn every_alert_links_to_a_heading_in_the_docs() {
    let rules = alert_rules();
    for rule in
        rules["groups"].as_array().unwrap().iter().flat_map(|group| group["rules"].as_array().unwrap())
    {
        let (page, anchor) = rule["annotations"]["runbook_url"].as_str().unwrap().split_once('#').unwrap();
        let page = fs::read_to_string(in_checkout(page)).unwrap().to_lowercase().replace('?', "");
        assert!(page.contains(&format!("## {}\n", anchor.replace('-', " "))), "{rule}");
    }
}
