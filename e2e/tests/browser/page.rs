//! The page, as people use it. One browser serves all, since it is slow to start.

use std::panic::{self, AssertUnwindSafe};

use anyhow::{Context, Result};
use ncclscope_model::Place;
use ncclscope_report::{Figure, Reading, Report, Resource};
use serde_json::json;

use crate::driver::{Browser, DOWN, ENTER, ESCAPE, LEFT, RIGHT, TAB};
use crate::jobs::{SMALL, Sketch};

const SLOW_LINK: &str = "Slow link: node1 (GPU 0000:1b:00.0) → node2 (GPU 0000:1b:00.0)";
/// The third figure of the timeline, after the step and the time in NCCL.
const GPU_CHART: &str = "#charts figure:nth-of-type(3)";

#[test]
fn the_page_works_in_chromium() -> Result<()> {
    let (browser, page) = (Browser::start()?, SMALL.report().to_html());
    let checks: [fn(&Browser) -> Result<()>; _] = [
        verdict_and_profile_come_first,
        list_and_chart_share_one_selection,
        the_keyboard_reaches_and_selects,
        a_filter_narrows_list_and_chart_alike,
        named_segments_have_a_lane_and_suggestions_of_their_own,
        a_resource_that_was_never_used_has_no_chart,
        a_gap_stays_a_gap,
        a_link_is_chosen_on_the_map_or_by_its_finding,
        light_and_dark_are_both_legible,
        a_narrow_window_needs_no_sideways_scrolling,
        the_verdict_needs_no_script,
        markup_in_names_stays_text,
        older_and_emptier_reports_have_pages_too,
        ranks_are_listed_in_order_with_what_is_known_of_them,
        a_week_of_a_thousand_ranks_fits_and_works,
    ];
    let fails = |check: fn(&Browser) -> Result<()>| {
        let run =
            || browser.open(&page).and_then(|()| check(&browser)).and_then(|()| browser.check_is_clean());
        panic::catch_unwind(AssertUnwindSafe(|| run().unwrap())).is_err()
    };
    let failed: Vec<_> = (0..checks.len()).filter(|&index| fails(checks[index])).collect();
    assert!(failed.is_empty(), "these checks failed: {failed:?}");
    Ok(())
}

/// Checks that the list, the details, the strip and the charts' highlight all have this segment.
#[track_caller]
fn assert_selected(browser: &Browser, name: &str, percent_of_time: f64) -> Result<()> {
    assert_eq!([browser.text("#segments :checked ~ .name")?, browser.text("#details h3")?], [name, name]);
    assert_eq!(browser.texts("#strip .selected")?.len(), usize::from(name != "Whole job"));
    let share = "(it) => it.getBBox().width / it.parentNode.querySelector('.axis').getBBox().width";
    for share in browser.value(&format!("$$('.highlight').map({share})"))?.as_array().unwrap() {
        assert_eq!((100.0 * share.as_f64().unwrap()).round(), percent_of_time, "{name}");
    }
    Ok(())
}

fn row(browser: &Browser, series: &str) -> Result<String> {
    let rows = browser.texts("#details tbody tr")?;
    rows.into_iter().find(|row| row.starts_with(&format!("{series} "))).context("no such row")
}

fn verdict_and_profile_come_first(browser: &Browser) -> Result<()> {
    assert_eq!(
        browser.text("h1")?,
        "The link from node1 (GPU 0000:1b:00.0) to node2 (GPU 0000:1b:00.0) ran at 123 Gbit/s instead of 396 Gbit/s for 20 s."
    );
    assert_eq!(browser.texts(".finding p")?[..2], ["It is slow.", "What to do: Check the cable."]);
    let sections = browser.value("$$('section').map((it) => it.id)")?;
    assert_eq!(sections, json!(["verdict", "profile", "timeline", "pipeline", "links", "operations"]));
    assert_eq!(
        browser.text(".facts")?,
        "Duration 1 min 40 s from 2027-01-15 08:00:00 UTC Outcome Killed by SIGKILL Nodes 4 Ranks 4 \
         GPUs 4 NVIDIA H200 CPUs 64 NCCL 2.28.9 Pipeline 2 stages Training step 300 ms median Paused 10 s"
    );
    assert_eq!(
        browser.texts(".shares .heading > span")?,
        ["40% communicating", "10% waiting in NCCL", "50% outside NCCL"]
    );
    assert_eq!(browser.text(".stages li + li")?, "Stage 1 ranks 2–3 Bubble 25% Other waiting 25% Sent 3 GiB");
    assert_eq!(browser.texts("#operations .legend > span")?, ["AllReduce, RING", "AllReduce, TREE"]);

    browser.click(".ids > :last-child button", 0.5)?;
    browser.command("Browser.grantPermissions", json!({"permissions": ["clipboardReadWrite"]}))?;
    assert_eq!(browser.value("navigator.clipboard.readText()")?, "team");
    Ok(())
}

fn list_and_chart_share_one_selection(browser: &Browser) -> Result<()> {
    let names = ["Whole job", "Start-up", "Steady training 1", "Pause", "Steady training 2", SLOW_LINK];
    assert_eq!(browser.texts("#segments .name")?, names);
    assert_selected(browser, "Whole job", 0.0)?;
    assert_eq!(row(browser, "gpu_0")?, "gpu_0 79% 20% 95% 95% 95% 2");

    browser.click("#segments label:nth-child(4)", 0.5)?;
    assert_selected(browser, "Pause", 10.0)?;
    assert_eq!(row(browser, "gpu_0")?, "gpu_0 20% 20% 20% 20% 20% 0");
    assert_eq!(row(browser, "cpu")?, "cpu 17.3 cores 15.4 cores 17.3 cores 19.1 cores 19.5 cores 0");

    // Each click goes on to the next segment that lies there.
    for (name, percent) in [(SLOW_LINK, 20.0), ("Steady training 2", 60.0), ("Whole job", 0.0)] {
        browser.click(&format!("{GPU_CHART} svg"), 0.72)?;
        assert_selected(browser, name, percent)?;
    }
    browser.click("#strip svg", 0.1)?;
    browser.click("[data-finding] button", 0.5)?;
    assert_selected(browser, SLOW_LINK, 20.0)
}

fn the_keyboard_reaches_and_selects(browser: &Browser) -> Result<()> {
    let tab_to = |selector: &str| {
        for _ in 0..8 {
            browser.press(TAB)?;
            if browser.value(&format!("document.activeElement.matches('{selector}')"))? == true {
                return anyhow::Ok(());
            }
        }
        anyhow::bail!("Tab does not reach {selector}")
    };
    tab_to("[type=radio]")?;
    browser.press(DOWN)?;
    assert_selected(browser, "Start-up", 10.0)?;
    browser.press(&[DOWN, ESCAPE].concat())?;
    assert_selected(browser, "Whole job", 0.0)?;
    browser.press(DOWN)?;
    assert_selected(browser, "Start-up", 10.0)?;
    tab_to("#charts")?;
    browser.press(&[RIGHT, RIGHT, RIGHT, LEFT].concat())?;
    assert_selected(browser, "Pause", 10.0)?;
    browser.press(ESCAPE)?;
    assert_selected(browser, "Whole job", 0.0)?;
    tab_to("#link")?;
    browser.press(DOWN)?;
    assert_eq!(browser.value("$('#link').selectedOptions[0].text")?, "node0 → node1");
    browser.value("$('[data-finding] button').focus()")?;
    browser.press(ENTER)?;
    assert_eq!(browser.text("#segments :focus ~ .name")?, SLOW_LINK);
    assert_selected(browser, SLOW_LINK, 20.0)
}

fn named_segments_have_a_lane_and_suggestions_of_their_own(browser: &Browser) -> Result<()> {
    let report = SMALL.report_with(|timeline, part, span| {
        let is_evaluating = (42..56).contains(&part);
        timeline.note_segment(span.start, if is_evaluating { "<i>evaluation" } else { "" });
        let (busy, bytes) = if is_evaluating { (0.0, 1.47e11) } else { (95.0, 7e10) };
        timeline.note(span, Reading::new(Resource::Gpu, "gpu_4", busy).out_of(100.0));
        timeline.note(span, Reading::new(Resource::GpuMemory, "gpu_4_memory", bytes).out_of(1.5e11));
    });
    browser.open(&report.to_html())?;
    let [of_job] = &browser.texts("#suggestions li")?[..] else { anyhow::bail!("not one suggestion") };
    assert!(
        of_job.starts_with("GPU memory was nearly full: gpu_4_memory reached 98% of 140 GiB."),
        "{of_job}"
    );
    assert_eq!(browser.texts("#strip svg > text")?, ["Phases", "Named", "Findings"]);

    browser.value("$('#segments select').focus()")?;
    browser.press("N")?;
    browser.click("#strip g", 0.5)?;
    assert_selected(browser, "<i>evaluation", 14.0)?;
    assert!(
        browser.text("#details li")?.starts_with("gpu_4 idled 100% of the time, and the busiest GPU 5%.")
    );
    Ok(())
}

fn a_resource_that_was_never_used_has_no_chart(browser: &Browser) -> Result<()> {
    let mut report = SMALL
        .report_with(|timeline, _, span| timeline.note(span, Reading::new(Resource::Network, "sent", 0.0)));
    browser.open(&report.to_html())?;
    assert_eq!(browser.text("#charts > :last-child")?, "Network 0 bit/s throughout");

    report.timeline.as_mut().unwrap().series.last_mut().unwrap().max[50] = Some(Figure(800.0));
    browser.open(&report.to_html())?;
    assert!(browser.text("#charts > :last-child svg")?.contains("400 bit/s"));
    Ok(())
}

fn a_filter_narrows_list_and_chart_alike(browser: &Browser) -> Result<()> {
    browser.click("#segments [type=search]", 0.3)?;
    browser.press("STEADY")?;
    assert_eq!(browser.texts("#segments .name")?, ["Whole job", "Steady training 1", "Steady training 2"]);
    assert_eq!(browser.texts("#strip g")?, ["Steady training 2", "Steady training 1"], "the longest first");
    browser.click(&format!("{GPU_CHART} svg"), 0.72)?;
    assert_selected(browser, "Steady training 2", 60.0)?;

    browser.click("[data-finding] button", 0.5)?;
    assert_eq!(browser.texts("#segments .name")?.len(), 6, "a hidden segment brings the others back");
    browser.value("$('#segments select').focus()")?;
    browser.press("P")?;
    assert_eq!(browser.texts("#segments .name")?, ["Whole job", "Pause"]);
    assert_selected(browser, "Whole job", 0.0)
}

fn a_gap_stays_a_gap(browser: &Browser) -> Result<()> {
    let path = browser.value(&format!("$('{GPU_CHART} .line').getAttribute('d')"))?;
    let commands: String = path.as_str().unwrap().matches(char::is_alphabetic).collect();
    assert_eq!(commands, format!("MH{}MH{}", "VH".repeat(89), "VH".repeat(4)), "level strokes, and no curve");
    browser.hover(&format!("{GPU_CHART} svg"), 0.925)?;
    assert_eq!(browser.text("#tooltip div")?, "gpu_0: no data");
    browser.hover(&format!("{GPU_CHART} svg"), 0.6)?;
    assert_eq!(browser.text("#tooltip div")?, "gpu_0: 95%");
    Ok(())
}

fn a_link_is_chosen_on_the_map_or_by_its_finding(browser: &Browser) -> Result<()> {
    let chosen = || browser.value("$('#link').selectedOptions[0].text");
    assert_eq!(
        (chosen()?, browser.texts(".cell.strong text")?),
        (json!("node1 → node2"), vec!["123".into(), "Gbit/s".into()])
    );
    browser.click(".cell:last-of-type", 0.5)?;
    assert_eq!(chosen()?, "node3 → node0");
    assert_eq!(browser.texts("#link-details h3")?, ["Rate over time", "Time against size"]);
    assert!(browser.text("#link-details")?.contains("fitted to the fastest: 4.12 µs + size at 391 Gbit/s"));
    browser.hover("#link-details .point:last-child", 0.5)?;
    assert_eq!(browser.text("#tooltip div")?, "1 MiB: 25.6 µs");
    browser.click("[data-finding] button", 0.5)?;
    assert_eq!(chosen()?, "node1 → node2");
    Ok(())
}

fn light_and_dark_are_both_legible(browser: &Browser) -> Result<()> {
    // WCAG's luminance, of the card and of each text on it.
    let luminances = r"[getComputedStyle($('section')).backgroundColor,
        ...$$('section :is(h1, p, th, td, dt, dd, .chip, .spiking)').map((it) => getComputedStyle(it).color)]
        .map((colour) => colour.match(/\d+/g).map((c) => ((c / 255 + 0.055) / 1.055) ** 2.4))
        .map(([r, g, b]) => 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05)";
    for scheme in ["dark", "light"] {
        browser.command(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        )?;
        let luminances: Vec<f64> = serde_json::from_value(browser.value(luminances)?)?;
        let (&card, texts) = luminances.split_first().unwrap();
        assert_eq!(card < 0.1, scheme == "dark");
        assert!(texts.iter().all(|text| text.max(card) / text.min(card) >= 4.5), "{scheme}: {luminances:?}");
    }
    Ok(())
}

fn a_narrow_window_needs_no_sideways_scrolling(browser: &Browser) -> Result<()> {
    let phone = json!({"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": false});
    browser.command("Emulation.setDeviceMetricsOverride", phone)?;
    browser.click(&format!("{GPU_CHART} svg"), 0.76)?;
    assert_selected(browser, SLOW_LINK, 20.0)?;
    assert_eq!(
        browser.value("document.documentElement.scrollWidth - document.documentElement.clientWidth")?,
        0
    );
    browser.command("Emulation.clearDeviceMetricsOverride", json!({})).map(drop)
}

fn the_verdict_needs_no_script(browser: &Browser) -> Result<()> {
    let page = SMALL.report().to_html();
    browser.open(&page[..page.find("<script").unwrap()])?;
    assert!(browser.text("#verdict")?.contains("Check the cable"));
    Ok(())
}

fn markup_in_names_stays_text(browser: &Browser) -> Result<()> {
    const MARKUP: &str = r#""'></script></title><!--<img src=x onerror=console.error(1)><i>&amp;"#;
    let mut report = Sketch { suffix: MARKUP, ..SMALL }.report();
    let mut earlier = report.clone();
    earlier.links.iter_mut().for_each(|link| link.bits_per_second = Some(1 << 50));
    (earlier.timeline, earlier.findings) = (None, Vec::new());
    report.comparison = Some(report.against(&earlier, MARKUP));
    browser.open(&report.to_html())?;
    browser.click("[data-finding] button", 0.5)?;
    browser.hover(".cell", 0.5)?;
    for place in [
        "header",
        "h1",
        ".finding h2",
        ".notes",
        "#comparison tbody",
        ".facts",
        ".ids",
        "#details",
        "#tooltip",
    ] {
        assert!(browser.text(place)?.contains(MARKUP), "{place}");
    }
    assert_eq!(
        browser.value("[document.title, $$('img, i').length]")?,
        json!([format!("llama{MARKUP} · ncclscope job report"), 0])
    );
    Ok(())
}

fn older_and_emptier_reports_have_pages_too(browser: &Browser) -> Result<()> {
    browser.open(
        &Report::from_json(include_bytes!("../../../cli/tests/cli/samples/report-v1.json"))?.to_html(),
    )?;
    assert_eq!(browser.texts("section > h2")?, ["Job profile", "Links", "Operations"]);
    assert_eq!((browser.texts(".finding")?.len(), browser.text("summary")?), (3, "2 more findings".into()));
    browser.check_is_clean()?;

    let mut report = SMALL.report();
    report.timeline.as_mut().unwrap().series.retain(|series| !series.name.starts_with("gpu"));
    browser.open(&report.to_html())?;
    assert!(browser.text("#timeline")?.contains("There are no GPU figures."));
    browser.check_is_clean()?;

    browser.open(&Report::default().to_html())?;
    assert!(browser.text("h1")?.contains("nothing to judge"));
    Ok(())
}

fn ranks_are_listed_in_order_with_what_is_known_of_them(browser: &Browser) -> Result<()> {
    let place = |rank, node: &str| Place { rank: Some(rank), node: node.into(), ..Place::default() };
    let places = vec![Place { nics: vec!["mlx5_2".into()], ..place(10, "<i>blamed") }, place(0, "node0")];
    browser.open(&Report { ranks: 16, places, ..Report::default() }.to_html())?;
    let cells = ["Rank", "Node", "NICs", "0", "node0", "–", "10", "<i>blamed", "mlx5_2"];
    assert_eq!(browser.texts("#ranks :is(th, td)")?, cells);
    assert_eq!(browser.text("#ranks > p")?, "These are 2 of 16 ranks.");
    Ok(())
}

/// With 16 peers a rank, it has as many links as diagnosis follows.
fn a_week_of_a_thousand_ranks_fits_and_works(browser: &Browser) -> Result<()> {
    let page = Sketch { ranks: 1024, seconds: 7 * 86_400, peers: 16, suffix: "" }.report().to_html();
    assert!(page.len() < 5_000_000, "{} bytes", page.len());
    browser.open(&page)?;
    let drawn_after = browser.value("Math.round(performance.now())")?;
    println!("a week of 1,024 ranks: {} bytes, drawn after {drawn_after} ms", page.len());
    browser.click(&format!("{GPU_CHART} svg"), 0.72)?;
    assert_selected(browser, SLOW_LINK, 20.0)?;
    assert!(browser.text("#details .heading")?.contains("1 d 10 h"));
    assert!(browser.text("#links > p")?.contains("the worst 8,192 of 16,384 links"));
    assert_eq!(browser.texts(".cell.strong")?.len(), 1);
    Ok(())
}
