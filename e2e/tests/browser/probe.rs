//! The page of a probe or an import, as people use it.

use std::fs;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use ncclscope_e2e::{Run, built, free_port, until_dropped, wait_for};
use serde_json::json;

use crate::driver::{Browser, DOWN};

const SENDRECV: &str = "sendrecv_perf of 2 GPUs on 2 nodes";
const ALLTOALL: &str = "alltoall_perf of 2 GPUs on 2 nodes";

type Check = fn(&Browser) -> Result<()>;

#[test]
fn the_probes_page_works_in_chromium() -> Result<()> {
    let (browser, cluster, netpipe) = (Browser::start()?, page(cluster())?, page(netpipe())?);
    let checks: [(&str, Check); _] = [
        (&cluster, one_slot_on_many_nodes_is_one_sentence),
        (&cluster, it_says_what_was_covered_and_how_it_was_made),
        (&cluster, any_pair_can_be_looked_up),
        (&cluster, a_run_has_one_rate_wherever_it_is_shown),
        (&cluster, every_slow_curve_is_drawn_and_the_rest_are_counted),
        (&cluster, rates_fit_a_phone),
        (&netpipe, netpipes_links_have_a_row_each_and_share_a_chart),
        (&netpipe, rates_fit_a_phone),
        (&page_of_a_probe()?, a_probe_lists_both_directions_and_draws_their_one_curve),
        (&page(many_tests())?, no_test_is_left_out),
        (&page(long_names())?, long_names_differ_on_the_map_and_markup_stays_text),
    ];
    for (page, check) in checks {
        browser.open(page)?;
        check(&browser)?;
        browser.check_is_clean()?;
    }
    Ok(())
}

/// Of these files, by their names and texts.
fn page(files: Vec<(String, String)>) -> Result<String> {
    let folder = tempfile::tempdir()?;
    fs::create_dir(folder.path().join("my logs"))?;
    for (name, text) in files {
        fs::write(folder.path().join("my logs").join(name), text)?;
    }
    let arguments = ["probe", "import", "my logs", "--report", "page.html"];
    Command::new(built("ncclscope")?).args(arguments).current_dir(&folder).run()?;
    Ok(fs::read_to_string(folder.path().join("page.html"))?)
}

/// Over loopback.
fn page_of_a_probe() -> Result<String> {
    const SECRET: (&str, &str) = ("NCCLSCOPE_PROBE_SECRET", "a secret for the tests");
    let (folder, port) = (tempfile::tempdir()?, free_port()?.to_string());
    let mut listen = until_dropped(built("ncclscope")?);
    listen.args(["probe", "listen", "--address", "127.0.0.1", "--port", &port]).envs([SECRET]);
    let mut listener = listen.stderr(Stdio::null()).spawn()?;
    let mut probe = Command::new(built("ncclscope")?);
    probe.args([
        "probe",
        &format!("127.0.0.1:{port}"),
        "--quick",
        "--stream-for",
        "100ms",
        "--report",
        "page.html",
    ]);
    let outcome = wait_for("the listener", || probe.envs([SECRET]).current_dir(&folder).run());
    listener.kill()?;
    listener.wait()?;
    outcome?;
    Ok(fs::read_to_string(folder.path().join("page.html"))?)
}

/// A test of one GPU on each of two nodes, which fails if it has no rate. Its bus bandwidth is half its algorithm's.
fn log(test: &str, nodes: [&str; 2], bus: &str, gigabytes: Option<f64>) -> String {
    let mut text =
        format!("# Collective test starting: {test}\n# nThread 1 nGpus 1 minBytes 1048576 step: 2(factor)\n");
    for (rank, node) in nodes.iter().enumerate() {
        text += &format!("#  Rank {rank} Group 0 Pid 77 on {node} device 0 [0000:{bus}:00] GPU\n");
    }
    let Some(bus) = gigabytes else { return text + "Test NCCL failure common.cu:1 'a network error / '\n" };
    for bytes in [1 << 20, 2 << 20, 4 << 20] {
        let figures = format!("{:.2} {:.2} {bus:.2} 0", f64::from(bytes) / bus / 2e3, 2.0 * bus);
        text += &format!("{bytes} {} float sum -1 {figures} {figures}\n", bytes / 4);
    }
    text + &format!("# Out of bounds values : 0 OK\n# Avg bus bandwidth : {bus}\n#\n")
}

fn pairs(nodes: u8) -> impl Iterator<Item = [u8; 2]> {
    (1..=nodes).flat_map(move |one| (one + 1..=nodes).map(move |other| [one, other]))
}

/// Twelve nodes, where sendrecv uses a GPU that is slow on three. Three pairs of gpu12 fail, and one was not run.
fn cluster() -> Vec<(String, String)> {
    let file = |pair: [u8; 2]| {
        let [one, other] = pair.map(|node| format!("gpu{node}"));
        let runs = pair[1] != 12 || pair[0] < 9;
        let sendrecv = if pair.iter().any(|node| [2, 5, 7].contains(node)) { 5.0 } else { 13.5 };
        let tests = [("alltoall_perf", "1b", 20.0), ("sendrecv_perf", "9d", sendrecv)];
        let logs = tests.map(|(test, bus, rate)| log(test, [&one, &other], bus, runs.then_some(rate)));
        (format!("{one}-{other}.log"), logs.concat())
    };
    pairs(12).filter(|&pair| pair != [1, 3]).map(file).collect()
}

/// One link is slow, and its sweep ends sooner.
fn netpipe() -> Vec<(String, String)> {
    let file = |[one, other]: [u8; 2]| {
        let (gigabits, last) = if [one, other] == [2, 4] { (1.0, 21) } else { (10.0, 23) };
        let line = |bytes: f64| {
            let seconds = 20e-6 + bytes * 8e-9 / gigabits;
            format!("{bytes} {:.6} {seconds:.8}\n", bytes * 8.0 / seconds / 1_048_576.0)
        };
        (format!("np_n{one}_n{other}.out"), (0..=last).map(|power| line(2_f64.powi(power))).collect())
    };
    pairs(4).map(file).collect()
}

fn many_tests() -> Vec<(String, String)> {
    (0..30)
        .map(|test| (format!("{test}.log"), log(&format!("test{test}"), ["a", "b"], "1b", Some(1.0))))
        .collect()
}

fn long_names() -> Vec<(String, String)> {
    let file = |pair: [u8; 2]| {
        let [one, other] = pair.map(|node| format!("ip-10-0-3-{node}.eu-west-1.compute.internal"));
        (format!("<b>{pair:?}.log"), log("<b>", [&one, &other], "<b>", Some(1.0)))
    };
    pairs(4).map(file).collect()
}

fn choose(browser: &Browser, menu: &str, option: &str) -> Result<()> {
    let (menu, option) = (format!("$({})", json!(menu)), json!(option));
    browser.value(&format!("({menu}.value = {option}, {menu}.dispatchEvent(new Event('change')))")).map(drop)
}

fn one_slot_on_many_nodes_is_one_sentence(browser: &Browser) -> Result<()> {
    assert_eq!(browser.text("h1")?, "The network path of the GPU in slot 0000:9d:00 is slow on 3 nodes.");
    assert_eq!(browser.texts(".finding")?.len(), 1);
    assert_eq!(
        browser.text(".finding p")?,
        "SlowNode The network path of the GPU in slot 0000:9d:00 is slow on 3 nodes: gpu2, gpu5, gpu7. It carries 37% of \
         what it should."
    );
    browser.click(".finding summary", 0.02)?;
    assert_eq!(browser.texts(".finding li")?.len(), 3);
    Ok(())
}

fn it_says_what_was_covered_and_how_it_was_made(browser: &Browser) -> Result<()> {
    assert_eq!(
        browser.text("#coverage")?,
        "130 runs in 65 files: 3 findings, and 6 runs failed. Measured 12 nodes, and 62 of 66 pairs. Failed in every run: \
         gpu10 ↔ gpu12, gpu11 ↔ gpu12, gpu12 ↔ gpu9. Not tested: gpu1 ↔ gpu3."
    );
    let common = "3 pairs failed in at least half of their runs. Nodes that they have in common: gpu12 (3 of its 11 pairs).";
    assert!(browser.texts("#verdict li")?.iter().any(|note| note == common));
    assert_eq!(browser.texts("#failed li")?.len(), 3);
    assert_eq!(browser.text("#origin code")?, "ncclscope probe import 'my logs' --report page.html");
    let made = browser.value("Date.now() - Date.parse($('#origin time').innerText.replace(' UTC', 'Z'))")?;
    assert!((0.0..3.6e6).contains(&made.as_f64().context("it has no date")?));
    Ok(())
}

fn any_pair_can_be_looked_up(browser: &Browser) -> Result<()> {
    assert_eq!(browser.value("$('#test').value")?, SENDRECV);
    let cells = |state: &str| browser.texts(&format!("#map .cell.{state}")).map(|cells| cells.len() / 2);
    assert_eq!([cells("slow")?, cells("failed")?, cells("healthy")?], [30, 3, 32]);
    browser.click("#runs .more", 0.5)?;
    assert_eq!(browser.texts("#runs tbody tr")?.len(), 65);

    browser.click("[data-pair='gpu10 gpu4']", 0.5)?;
    let ends = |bus| format!("gpu4 (GPU 0000:{bus}:00) ↔ gpu10 (GPU 0000:{bus}:00) my logs/gpu4-gpu10.log");
    assert_eq!(
        browser.texts("#pair-runs tbody tr")?,
        [
            format!("{ALLTOALL} up to 4 MiB 160 Gbit/s 100% as expected {}", ends("1b")),
            format!("{SENDRECV} up to 4 MiB 108 Gbit/s 100% as expected {}", ends("9d")),
        ]
    );
    browser.value("$('#peer').focus()")?;
    browser.press(DOWN)?;
    assert!(browser.text("#pair-runs tbody tr")?.contains("40 Gbit/s 37% slow gpu5"));
    choose(browser, "#peer", "gpu12")?;
    assert!(browser.text("#pair-runs tbody tr")?.ends_with("gpu10-gpu12.log a network error"));
    choose(browser, "#node", "gpu1")?;
    choose(browser, "#peer", "gpu3")?;
    assert_eq!(browser.text("#pair-runs")?, "This pair was not tested by itself.");

    browser.click("#filter", 0.2)?;
    browser.press("gpu8 gpu11")?;
    assert_eq!(browser.texts("#runs tbody .source")?, ["my logs/gpu8-gpu11.log"]);
    Ok(())
}

fn a_run_has_one_rate_wherever_it_is_shown(browser: &Browser) -> Result<()> {
    browser.click("[data-pair='gpu1 gpu4']", 0.5)?;
    assert_eq!(browser.text("[data-pair='gpu1 gpu4']")?, "108");
    browser.hover("[data-pair='gpu4 gpu1']", 0.5)?;
    assert!(browser.text("#tooltip")?.ends_with("Bus bandwidth: 108 Gbit/s my logs/gpu1-gpu4.log"));
    assert!(browser.text("#tests .selected")?.ends_with("65 30 3 40 Gbit/s 108 Gbit/s 108 Gbit/s"));
    assert!(browser.text("#runs .selected")?.contains("108 Gbit/s"));
    assert_eq!(browser.text("#sweeps h3")?, "Bus bandwidth");
    browser.hover("#sweeps svg > g:last-child circle", 0.5)?;
    assert!(browser.text("#tooltip")?.ends_with("1 MiB: 108 Gbit/s"));
    assert!(browser.text("#tests > p")?.starts_with("Bus bandwidth is nccl-tests' average"));
    Ok(())
}

fn every_slow_curve_is_drawn_and_the_rest_are_counted(browser: &Browser) -> Result<()> {
    let curves = |colour: &str| {
        browser.texts(&format!("#sweeps figure:first-child g[style*='{colour}']")).map(|it| it.len())
    };
    browser.click("[data-pair='gpu8 gpu11']", 0.5)?;
    assert_eq!([curves("--bad")?, curves("--muted")?, curves("--accent")?], [30, 1, 1]);
    assert_eq!(
        browser.text("#sweeps > p")?,
        format!("{SENDRECV}: 32 of 62 curves. Choose a run or a pair to draw any other.")
    );
    Ok(())
}

fn rates_fit_a_phone(browser: &Browser) -> Result<()> {
    let phone = json!({"width": 390, "height": 844, "deviceScaleFactor": 1, "mobile": true});
    browser.command("Emulation.setDeviceMetricsOverride", phone)?;
    let overflows = "(it) => it.getBoundingClientRect().right > 390 || it.scrollWidth > it.clientWidth + 1";
    let cut = browser.value(&format!(
        "$$('html, .listing, td, select, .plot').filter({overflows}).map((it) => it.innerText)"
    ))?;
    let rates = browser.texts("td")?.iter().filter(|cell| cell.ends_with("bit/s")).count();
    browser.command("Emulation.clearDeviceMetricsOverride", json!({}))?;
    assert_eq!(cut, json!([]));
    assert!(rates > 6, "{rates} rates are shown");
    Ok(())
}

fn netpipes_links_have_a_row_each_and_share_a_chart(browser: &Browser) -> Result<()> {
    assert_eq!(browser.text("h1")?, "The link from n2 to n4 is slow.");
    let rows = browser.texts("#runs tbody tr")?;
    assert_eq!(rows.len(), 6);
    assert_eq!(rows[0], "n2 ↔ n4 999 Mbit/s 10% 20.1 µs slow up to about 2 MiB my logs/np_n2_n4.out");
    assert_eq!(browser.texts("#sweeps h3")?, ["Ping-pong bandwidth", "Time"]);
    assert_eq!(browser.texts("#sweeps figure:first-child .line")?.len(), 6);
    Ok(())
}

fn a_probe_lists_both_directions_and_draws_their_one_curve(browser: &Browser) -> Result<()> {
    assert_eq!(browser.text("h1")?, "1 pair measured: the links are not known to be healthy.");
    let rows = browser.texts("#runs tbody tr")?;
    assert!(
        rows.len() == 2 && rows.iter().all(|row| row.contains("bit/s") && row.ends_with("over TCP")),
        "{rows:?}"
    );
    assert_eq!(browser.texts("#sweeps figure:first-child .line")?.len(), 1);
    Ok(())
}

fn no_test_is_left_out(browser: &Browser) -> Result<()> {
    assert_eq!(browser.text("#tests .more")?, "Show 20 more");
    browser.click("#tests .more", 0.5)?;
    assert_eq!(browser.texts("#tests tbody tr")?.len(), 30);
    browser.click("#tests tbody tr:last-child button", 0.5)?;
    assert_eq!(browser.text("#sweeps > p")?, "test9 of 2 GPUs on 2 nodes: 1 curve.");
    Ok(())
}

fn long_names_differ_on_the_map_and_markup_stays_text(browser: &Browser) -> Result<()> {
    let labels = browser.texts("#map .node")?;
    assert!(
        labels.len() == 4 && labels.iter().zip(1..).all(|(it, node)| it.contains(&format!("3-{node}"))),
        "{labels:?}"
    );
    assert_eq!(browser.value("$$('b').length")?, 0);
    assert!(browser.text("#runs tbody tr")?.contains("(GPU 0000:<b>:00)"));
    Ok(())
}
