//! What a job's dashboard opens with: whether something is wrong, and where.

use super::latest;
use crate::alerts::SOURCE;
use crate::builder::DashboardBuilder;
use crate::panel::Panel;
use crate::table::Table;

const RATE: &str = "ncclscope_link_rate_bytes_per_second{$JOB}";

pub(super) fn summary(builder: DashboardBuilder) -> DashboardBuilder {
    let is = |health, value| format!(r#"{value} * group(ncclscope_job_health{{$JOB,health="{health}"}})"#);
    let health = [is("Faulty", 2), is("Unknown", 1), is("Healthy", 0)].join(" or ");
    let total = |series| format!("sum{}", latest(&format!("max by ({SOURCE})"), series));
    let [lost, all] = ["lost_gpu", "gpu"]
        .map(|it| format!("sum(increase(ncclscope_job_{it}_seconds_total{{$JOB}}[$__range]))"));
    builder.row(
        4,
        [
            Panel::stat(
                "Health",
                "Unknown means that some fault could not be seen. The notes say why.",
                "none",
            )
            .query("", health)
            .worded(&[(0, "Healthy", "green"), (1, "Unknown", "orange"), (2, "Faulty", "red")])
            .if_empty("Not running"),
            Panel::stat("Slowest link", "The lowest rate lately measured on any link.", "bps")
                .query("", format!("8 * {}", latest("min", RATE)))
                .if_empty("None timed"),
            Panel::stat("Time lost", "The share of the time range that open findings cost.", "percentunit")
                .query("", format!("{lost} / ({all} > 0)")),
            Panel::stat("Training step", "Its length, once the ranks have a rhythm.", "s")
                .query("", latest("max", "ncclscope_step_seconds{$JOB}"))
                .if_empty("No rhythm"),
            Panel::stat("Unmeasured links", "Links that carry data at a rate that cannot be told.", "none")
                .query("", total(r#"ncclscope_job_links{$JOB,state="unmeasured"}"#))
                .alarm("yellow"),
            Panel::stat("Ranks", "Ranks seen.", "none").query("", total("ncclscope_job_ranks{$JOB}")),
            Panel::stat("Processes", "Processes that have loaded the plugin.", "none")
                .query("", latest("sum", "ncclscope_processes{$JOB}")),
            Panel::stat("Lost records", "Records overwritten before an agent read them.", "short")
                .query("", latest("sum", "ncclscope_lost_records_total{$JOB}"))
                .alarm("yellow"),
        ],
    )
}

pub(super) fn findings(builder: DashboardBuilder) -> DashboardBuilder {
    // A finished job has no series, and keeps what it had at its end. Its messages changed, so one is chosen.
    let info = "ncclscope_finding_info{$JOB}";
    let last = format!("last_over_time({info}[$__range])");
    let states = format!("{info} or on (finding, {SOURCE}) 0 * topk by (finding, {SOURCE}) (1, {last})");
    let list = Table::new(
        "Findings",
        "What is wrong, by how much, and what to do.",
        &[("kind", "Kind"), ("place", "Place"), ("message", "Message"), ("remedy", "What to do")],
    )
    .column("Open", "bool_yes_no", &format!("max by ($KEY) ({states})"))
    .sorted_by("Open", true)
    .narrow("Kind", 120)
    .narrow("Place", 280)
    .narrow("Open", 90)
    .wrapping("Message");
    let said = |series, label| format!(r#"label_replace({series} > 0, "note", "$1", "{label}", "(.+)")"#);
    let notes = format!(
        "group by ($KEY) (ncclscope_job_note{{$JOB}} or {} or {})",
        said("ncclscope_job_silent{$JOB}", "reason"),
        said("ncclscope_blind_spot{$JOB}", "reason"),
    );
    let hours = |labels, series| {
        format!(
            "sum by ({labels}) (max by ({labels}, {SOURCE}) (last_over_time({series}{{$JOB}}[$__range]))) / 3600"
        )
    };
    let goodput =
        Panel::bars("Goodput", "GPU-hours over all of the job's attempts, by what they went to.", "short")
            .query("{{state}}", hours("state", "ncclscope_job_goodput_gpu_seconds"));
    let ranks =
        format!("scalar(sum(max by ({SOURCE}) (last_over_time(ncclscope_job_ranks{{$JOB}}[$__range]))))");
    let costs = Panel::bars("Lost to findings", "GPU-hours, for the 8 that cost most.", "short")
        .query(
            "{{kind}} {{place}}",
            format!("topk(8, {ranks} * {})", hours("kind, place, finding", "ncclscope_finding_lost_seconds")),
        )
        .if_empty("None");
    builder.row(6, [list.panel().if_empty("None")]).row(5, [goodput, costs]).row(
        5,
        [
            Panel::timeline("When they were open", "Each finding, for as long as it was open.")
                .query("{{kind}} {{place}}", "max by (kind, place) (ncclscope_finding_open{$JOB})")
                .if_empty("None"),
            Table::new(
                "Notes",
                "Advice that blames no place, and why processes are not recorded.",
                &[("note", "Note")],
            )
            .rows(&notes)
            .wrapping("Note")
            .panel()
            .if_empty("None"),
        ],
    )
}

pub(super) fn links(builder: DashboardBuilder) -> DashboardBuilder {
    let ends =
        [("from_node", "From"), ("from_rank", "Its rank"), ("to_node", "To"), ("to_rank", "That rank")];
    let worst = Table::new(
        "Worst links",
        "The 20 slowest. A link that shares its NIC reads low without being at fault.",
        &ends,
    )
    .column("Rate", "bps", &format!("8 * bottomk(20, {})", latest("min by ($KEY)", RATE)))
    .column("Sent", "bytes", &latest("max by ($KEY)", "ncclscope_link_sent_bytes_total{$JOB}"))
    .sorted_by("Rate", false);
    // Chosen once for the whole range: chosen at each step, they would be hundreds.
    let pair = "(from_node, to_node)";
    let chosen = format!("bottomk(10, min by {pair} (min_over_time({RATE}[$__range] @ end())))");
    let history = Panel::graph(
        "Slowest links",
        "The rate while there is data to carry, between the 10 pairs of nodes that fell lowest.",
        "bps",
    )
    .query("{{from_node}} → {{to_node}}", format!("8 * min by {pair} ({RATE}) and on {pair} {chosen}"));
    let cells = latest("min by (from, to)", "ncclscope_map_rate_bytes_per_second{$JOB}");
    let map = |title, which, unit, query: String| {
        let description = format!(
            "The slowest link from each row to each column{which}. A red row or column is a node, and a red cell a link. \
             Past 32 nodes, neighbours are folded together."
        );
        Panel::matrix(title, &description, unit, ["from", "to"], &query)
    };
    // A large job's whole map is larger than a screen, and its one red cell could be anywhere.
    let [senders, receivers] =
        ["from", "to"].map(|end| format!("and on ({end}) bottomk(10, min by ({end}) {cells})"));
    let worst_corner = format!("8 * {cells} {senders} {receivers}");
    builder
        .section("Links")
        .row(9, [worst.panel(), history])
        .row(12, [map("Senders by receivers", ", for the 10 slowest of each", "bps", worst_corner)])
        .folded_section("The whole map")
        .row(33, [map("Senders by receivers, in Gbit/s", "", "none", format!("8e-9 * {cells}"))])
}
