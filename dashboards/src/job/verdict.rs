//! What a job's dashboard opens with: whether something is wrong, and where.

use super::latest;
use crate::alerts::SOURCE;
use crate::builder::DashboardBuilder;

const RATE: &str = "ncclscope_link_rate_bytes_per_second{$JOB}";

pub(super) fn summary(page: &mut DashboardBuilder) {
    let is = |health, value| format!(r#"{value} * group(ncclscope_job_health{{$JOB,health="{health}"}})"#);
    let health = [is("Faulty", 2), is("Unknown", 1), is("Healthy", 0)].join(" or ");
    let total = |series| format!("sum{}", latest(&format!("max by ({SOURCE})"), series));
    let [lost, all] = ["lost_gpu", "gpu"]
        .map(|it| format!("sum(increase(ncclscope_job_{it}_seconds_total{{$JOB}}[$__range]))"));
    page.row(4);
    page.stat("Health", "Unknown means that some fault could not be seen. The notes say why.", "none")
        .query("", health)
        .worded(&[(0, "Healthy", "green"), (1, "Unknown", "orange"), (2, "Faulty", "red")])
        .if_empty("Not running");
    page.stat("Slowest link", "The lowest rate lately measured on any link.", "bps")
        .query("", format!("8 * {}", latest("min", RATE)))
        .if_empty("None timed");
    page.stat("Time lost", "The share of the time range that open findings cost.", "percentunit")
        .query("", format!("{lost} / ({all} > 0)"));
    page.stat("Training step", "Its length, once the ranks have a rhythm.", "s")
        .query("", latest("max", "ncclscope_step_seconds{$JOB}"))
        .if_empty("No rhythm");
    page.stat("Unmeasured links", "Links that carry data at a rate that cannot be told.", "none")
        .query("", total(r#"ncclscope_job_links{$JOB,state="unmeasured"}"#))
        .alarm("yellow");
    page.stat("Ranks", "Ranks seen.", "none").query("", total("ncclscope_job_ranks{$JOB}"));
    page.stat("Processes", "Processes that have loaded the plugin.", "none")
        .query("", latest("sum", "ncclscope_processes{$JOB}"));
    page.stat("Lost records", "Records overwritten before an agent read them.", "short")
        .query("", latest("sum", "ncclscope_lost_records_total{$JOB}"))
        .alarm("yellow");
}

pub(super) fn findings(page: &mut DashboardBuilder) {
    // A finished job has no series, and keeps what it had at its end. Its messages changed, so one is chosen.
    let info = "ncclscope_finding_info{$JOB}";
    let last = format!("last_over_time({info}[$__range])");
    let states = format!("{info} or on (finding, {SOURCE}) 0 * topk by (finding, {SOURCE}) (1, {last})");
    let columns = [("kind", "Kind"), ("place", "Place"), ("message", "Message"), ("remedy", "What to do")];
    page.row(6);
    page.table("Findings", "What is wrong, by how much, and what to do.", &columns)
        .column("Open", "bool_yes_no", &format!("max by ($KEY) ({states})"))
        .sorted_by("Open", true)
        .narrow("Kind", 120)
        .narrow("Place", 280)
        .narrow("Open", 90)
        .wrapping("Message")
        .if_empty("None");

    page.row(5);
    let last = |series| format!("last_over_time({series}{{$JOB}}[$__range])");
    let hours = |by, series| format!("sum by ({by}) (max by ({by}, {SOURCE}) ({})) / 3600", last(series));
    page.bars("Goodput", "GPU-hours over all of the job's attempts, by what they went to.", "short")
        .query("{{state}}", hours("state", "ncclscope_job_goodput_gpu_seconds"));
    let ranks = format!("scalar(sum(max by ({SOURCE}) ({})))", last("ncclscope_job_ranks"));
    let lost = hours("kind, place, finding", "ncclscope_finding_lost_seconds");
    page.bars("Lost to findings", "GPU-hours, for the 8 that cost most.", "short")
        .query("{{kind}} {{place}}", format!("topk(8, {ranks} * {lost})"))
        .if_empty("None");

    page.row(5);
    page.timeline("When they were open", "Each finding, for as long as it was open.")
        .query("{{kind}} {{place}}", "max by (kind, place) (ncclscope_finding_open{$JOB})")
        .if_empty("None");
    let [silent, blind] = ["ncclscope_job_silent{$JOB}", "ncclscope_blind_spot{$JOB}"]
        .map(|series| format!(r#"label_replace({series} > 0, "note", "$1", "reason", "(.+)")"#));
    let description = "Advice that blames no place, and why processes are not recorded.";
    page.table("Notes", description, &[("note", "Note")])
        .rows(&format!("group by ($KEY) (ncclscope_job_note{{$JOB}} or {silent} or {blind})"))
        .wrapping("Note")
        .if_empty("None");
}

pub(super) fn links(page: &mut DashboardBuilder) {
    let ends =
        [("from_node", "From"), ("from_rank", "Its rank"), ("to_node", "To"), ("to_rank", "That rank")];
    let description = "The 20 slowest. A link that shares its NIC reads low without being at fault.";
    // The links from or to the chosen nodes.
    let chosen_links = |of: &dyn Fn(&str) -> String| {
        let [from, to] = ["from", "to"].map(|end| of(&RATE.replace('}', &format!(",{end}_$NODES}}"))));
        format!("({from} or {to})")
    };
    page.section("Links").row(9);
    page.table("Worst links", description, &ends)
        .column(
            "Rate",
            "bps",
            &format!("8 * bottomk(20, {})", chosen_links(&|rate| latest("min by ($KEY)", rate))),
        )
        .column("Sent", "bytes", &latest("max by ($KEY)", "ncclscope_link_sent_bytes_total{$JOB}"))
        .sorted_by("Rate", false);
    // Chosen once for the whole range: chosen at each step, they would be hundreds.
    let pair = "(from_node, to_node)";
    let least = chosen_links(&|rate| format!("min_over_time({rate}[$__range] @ end())"));
    let chosen = format!("bottomk(10, min by {pair} {least})");
    let description =
        "The rate while there is data to carry, between the 10 pairs of nodes that fell lowest.";
    page.graph("Slowest links", description, "bps")
        .query("{{from_node}} → {{to_node}}", format!("8 * min by {pair} ({RATE}) and on {pair} {chosen}"));

    let cells = latest("min by (from, to)", "ncclscope_map_rate_bytes_per_second{$JOB}");
    let map = |row: &mut DashboardBuilder, title, which, unit, query: String| {
        let description = format!(
            "The slowest link from each row to each column{which}. A red row or column is a node, and a red cell a link. \
             Past 32 nodes, neighbours are folded together."
        );
        row.matrix(title, &description, unit, ["from", "to"], &query);
    };
    // A large job's whole map is larger than a screen, and its one red cell could be anywhere.
    let [senders, receivers] =
        ["from", "to"].map(|end| format!("and on ({end}) bottomk(10, min by ({end}) {cells})"));
    let worst_corner = format!("8 * {cells} {senders} {receivers}");
    map(page.row(12), "Senders by receivers", ", for the 10 slowest of each", "bps", worst_corner);
    page.folded_section("The whole map");
    map(page.row(33), "Senders by receivers, in Gbit/s", "", "none", format!("8e-9 * {cells}"));
}
