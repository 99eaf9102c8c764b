//! The page where it has less room than on a desk: printed on A4, and on a phone.

use anyhow::Result;
use ncclscope_model::{EvidenceItem, Finding};
use ncclscope_report::Report;
use serde_json::json;

use crate::driver::Browser;
use crate::jobs::{SMALL, Sketch};

const GPU_CHART: &str = "#charts figure:nth-of-type(3) svg";

/// With long names, five findings that each have a stack, and a comparison.
fn crowded() -> Report {
    let mut report = Sketch { suffix: ".us-west-2.compute.internal", ..SMALL }.report();
    let finding = |number| Finding {
        id: format!("f{number}"),
        message: format!("Message{number}."),
        evidence: vec![EvidenceItem { lines: vec![format!("frame{number}")], ..EvidenceItem::default() }],
        ..report.findings[0].clone()
    };
    report.findings = (1..=5).map(finding).collect();
    let mut earlier = Report { timeline: None, findings: Vec::new(), ..report.clone() };
    earlier.links.iter_mut().for_each(|link| link.bits_per_second = Some(1 << 40));
    report.comparison = Some(report.against(&earlier, "/scratch/runs/llama_70b_baseline_2027_01_14.json"));
    report
}

#[test]
fn on_a4_every_chart_has_its_end_and_every_finding_its_evidence() -> Result<()> {
    let browser = Browser::start()?;
    browser.open(&crowded().to_html())?;
    let on_screen =
        "[$$('.plot svg').map((it) => it.getBoundingClientRect().width), $$('details[open]').length]";
    let before = browser.value(on_screen)?;

    let printed = browser.print()?;
    // The time axes, with their last labels.
    let ends = printed.lines().filter(|line| line.contains("20 s") && line.ends_with("1 min 40 s"));
    assert_eq!(ends.count(), browser.texts(".history")?.len(), "{printed}");
    for number in 1..=5 {
        assert!(printed.contains(&format!("Message{number}.")), "{printed}");
        assert!(printed.contains(&format!("frame{number}")), "{printed}");
    }
    assert!(printed.contains("-77%") && printed.contains("Spikes over 90%"), "{printed}");
    assert_eq!(browser.value(on_screen)?, before, "the screen is as it was");
    browser.check_is_clean()
}

#[test]
fn on_a_phone_no_figure_is_cut_and_a_tap_shows_a_value() -> Result<()> {
    let browser = Browser::start()?;
    let phone = json!({"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": true});
    browser.command("Emulation.setDeviceMetricsOverride", phone)?;
    browser.open(&crowded().to_html())?;
    let cut = "$$('html, .table').filter((it) => it.scrollWidth > it.clientWidth).map((it) => it.innerText)";
    assert_eq!(browser.value(cut)?, json!([]));
    assert!(browser.texts("#comparison .slower")?.contains(&"-77%".into()));

    browser.tap(GPU_CHART, 0.6)?;
    assert_eq!(browser.text("#tooltip div")?, "gpu_0: 95%");
    assert_eq!(browser.text("#details h3")?, "Steady training 2");
    browser.tap("#link-details .point:last-child", 0.5)?;
    assert_eq!(browser.text("#tooltip div")?, "1 MiB: 25.6 µs");
    browser.tap(".cell:last-of-type", 0.5)?;
    assert_eq!(browser.text("#tooltip div")?, "last measured at 396 Gbit/s");
    browser.tap("#links h2", 0.5)?;
    assert_eq!(browser.texts("#tooltip")?, [""; 0]);
    browser.check_is_clean()
}
