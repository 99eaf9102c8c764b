//! Any text goes out as a label, and a query for it finds it and no other.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use ncclscope_e2e::{Store, free_port, wait_for};
use ncclscope_metrics::{Labels, Metric, MetricSet};
use ncclscope_prometheus::{any_of, quote};
use proptest::collection::btree_set;
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestRunner;
use serde_json::json;

use super::exporter::serve;
use crate::outputs::assert_promtool_accepts;

fn names() -> BTreeSet<String> {
    let odd = r#"(["'`\\${}\[\]|.*(),=# \n\r\t\x00na␀é訓😀]|\$__range|\\n){1,6}"#;
    let mut names = btree_set(odd, 60).new_tree(&mut TestRunner::deterministic()).unwrap().current();
    names.extend(["1", "2"].map(|last| "x".repeat(252) + last));
    names.extend(["a", "a\n", "a\\n", "a ", "a\0", "a␀", ".", "a|a "].map(String::from));
    names
}

#[test]
fn odd_names_stay_text_and_apart_from_the_page_to_a_query() -> Result<()> {
    let (names, mut page) = (names(), MetricSet::default());
    for name in &names {
        page.set(Metric::gauge("named", "One"), &Labels::default().with([("node", name), ("z", name)]), 1.0);
    }
    assert_promtool_accepts(&page.to_string())?;
    let targets = json!([{"targets": [serve(move |_| page.to_string())?]}]);
    let scraping =
        json!({"scrape_configs": [{"job_name": "a", "scrape_interval": "1s", "static_configs": targets}]});
    for store in
        [Store::prometheus(free_port()?, &scraping)?, Store::victoria_metrics(free_port()?, &scraping)?]
    {
        let found = |matcher: String| -> Result<Vec<String>> {
            let series = store.instant(&format!("named{{node{matcher}}}"), None)?;
            Ok(series.iter().map(|series| series.label("z").into()).collect())
        };
        wait_for("a scrape", || {
            ensure!(found("!=``".into())?.len() == names.len());
            Ok(())
        })?;
        for name in &names {
            assert_eq!(found(format!("={}", quote(name)))?, [name.as_str()]);
            assert_eq!(found(format!("=~{}", any_of([name, "another"])))?, [name.as_str()]);
        }
    }
    Ok(())
}
