//! Who waits for whom: ranks, and a pipeline's stages.

use super::latest;
use crate::builder::DashboardBuilder;
use crate::panel::Panel;
use crate::table::Table;

pub(super) fn waiting(builder: DashboardBuilder) -> DashboardBuilder {
    let share =
        |of, span| format!("max by (rank, node, pod) (rate(ncclscope_{of}_seconds_total{{$JOB}}[{span}]))");
    let bars = |title, description, chosen| {
        Panel::bars(title, description, "percentunit")
            .query("rank {{rank}} on {{node}}", format!("{chosen}(8, {}))", share("wait", "5m")))
    };
    builder
        .section("Who waits for whom")
        .row(
            8,
            [
                bars("Waited for", "The ranks that waited least in the last 5 minutes. One far below the rest holds them up.", "sort(bottomk"),
                bars("Waiting", "The ranks that waited most in the last 5 minutes, as a share of the time.", "sort_desc(topk"),
            ],
        )
        .row(
            8,
            [
                Panel::graph("Time spent waiting", "Over ranks. A gap between the least and the median is a straggler.", "percentunit")
                    .spread(&share("wait", "$__rate_interval")),
                Panel::graph("Time spent in NCCL", "Over ranks, waiting included.", "percentunit")
                    .spread(&share("communication", "$__rate_interval")),
                Panel::graph("Training step", "Its length, over agents.", "s").spread("ncclscope_step_seconds{$JOB}"),
            ],
        )
}

pub(super) fn pipeline(builder: DashboardBuilder) -> DashboardBuilder {
    let of_stage = |name| latest("max by (stage)", &format!("ncclscope_pipeline_stage_{name}{{$JOB}}"));
    // Only one of the series names the ranks.
    let ranks =
        format!("topk by (stage) (1, {})", latest("max by ($KEY)", "ncclscope_pipeline_stage_ranks{$JOB}"));
    let column = |name| format!("{} * on (stage) group_left (ranks) {ranks} ^ 0", of_stage(name));
    let stages = Table::new(
        "Stages",
        "The stage that waits least sets the pipeline's pace.",
        &[("stage", "Stage"), ("ranks", "Ranks")],
    )
    .column("Size", "none", &ranks)
    .column("Waiting", "percentunit", &column("wait_ratio"))
    .column("Bubble", "percentunit", &column("bubble_ratio"))
    .column("Sent", "bytes", &column("sent_bytes"))
    .sorted_by("Stage", false);
    let history = Panel::graph("Waiting, by stage", "The share of each stage's time.", "percentunit")
        .query("stage {{stage}}", "max by (stage) (ncclscope_pipeline_stage_wait_ratio{$JOB})");
    builder
        .folded_section("Pipeline stages")
        .row(8, [stages.panel(), history].map(|it| it.if_empty("No pipeline was seen")))
}
