//! The pages of real jobs, played on a virtual clock.

use anyhow::Result;
use ncclscope_replay::Recording;
use ncclscope_report::Report;
use ncclscope_score::DecodedRecording;
use serde_json::json;

use crate::driver::Browser;

fn report(recording: &str) -> Result<Report> {
    DecodedRecording::load(Recording::shipped(recording)?)?.report(0)
}

#[test]
fn a_pipeline_has_its_bottleneck_marked_and_waits_by_design() -> Result<()> {
    let browser = Browser::start()?;
    browser.open(&report("pipeline-healthy")?.to_html())?;
    let verdict = browser.text("h1")?;
    assert!(verdict.ends_with("% waiting; a pipeline's stages wait for each other by design."), "{verdict}");
    assert_eq!(browser.texts(".stages .heading")?, ["Stage 0", "Stage 1", "Stage 2 Bottleneck", "Stage 3"]);
    assert_eq!(browser.texts("#link-details h3")?, ["Rate over time", "Time against size"]);
    let solid = browser.texts("#link-details figure:last-child .line:not(.dashed)")?;
    assert_eq!(solid, [""; 0], "only dots were measured");
    browser.check_is_clean()
}

#[test]
fn a_slow_nodes_map_is_red_only_where_data_went_and_tells_nodes_apart() -> Result<()> {
    let (browser, report) = (Browser::start()?, report("hybrid-slow-node")?);
    assert!(report.links.iter().any(|link| link.to.node == "node1" && link.bytes == 16));
    browser.open(&report.to_html())?;
    assert_eq!(browser.texts(".cell.strong text:last-child")?, ["Mbit/s"; 2]);
    assert_eq!(browser.texts(".cell.strong")?.len(), 2);
    assert_eq!(browser.texts("#link-details h3")?, ["Rate over time"], "no transfer was timed by itself");

    let text = report.to_json();
    for (name, label) in [
        ("ip-10-0-14#-7.us-west-2.compute.internal", "ip-10-0-14#-7"),
        ("gke-research-a3-highgpu-8g-5f1c09aa-x#k2", "…x#k2"),
        ("gpu#-training-cluster-frankfurt", "gpu#…"),
        ("accelerated-node.rack#.example.com", "…rack#…"),
        ("10.128.140.20#", "10.128.140.20#"),
    ] {
        let numbered = |pattern: &str| ["0", "1", "2"].map(|number| pattern.replace('#', number));
        let rename = |text: String, (old, new): (String, String)| text.replace(&old, &new);
        let renamed = numbered("node#").into_iter().zip(numbered(name)).fold(text.clone(), rename);
        browser.open(&Report::from_json(renamed.as_bytes())?.to_html())?;
        assert_eq!(browser.texts("#map text[text-anchor=end]")?, numbered(label));
    }
    // No one part tells all of these apart.
    let names = ["a", "b"]
        .map(|first| ["x", "y"].map(|second| format!("{first:_<20}{second:_<20}").replace('_', "o")));
    let distinct = browser.value(&format!("new Set(shortNames({})).size", json!(names.concat())))?;
    assert_eq!(distinct, 4);
    browser.check_is_clean()
}
