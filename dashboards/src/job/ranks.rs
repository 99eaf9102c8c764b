//! Who waits for whom: ranks, and a pipeline's stages.

use super::latest;
use crate::builder::DashboardBuilder;

pub(super) fn waiting(page: &mut DashboardBuilder) {
    let share = |of, span| {
        format!("max by (rank, node, pod) (rate(ncclscope_{of}_seconds_total{{$JOB,$NODES}}[{span}]))")
    };
    let (legend, waits) = ("rank {{rank}} on {{node}}", share("wait", "5m"));
    page.section("Who waits for whom").row(8);
    let least = "The ranks that waited least in the last 5 minutes. One far below the rest holds them up.";
    page.bars("Waited for", least, "percentunit").query(legend, format!("sort(bottomk(8, {waits}))"));
    let most = "The ranks that waited most in the last 5 minutes, as a share of the time.";
    page.bars("Waiting", most, "percentunit").query(legend, format!("sort_desc(topk(8, {waits}))"));

    page.row(8);
    let gap = "Over ranks. A gap between the least and the median is a straggler.";
    page.graph("Time spent waiting", gap, "percentunit").spread(&share("wait", "$__rate_interval"));
    page.graph("Time spent in NCCL", "Over ranks, waiting included.", "percentunit")
        .spread(&share("communication", "$__rate_interval"));
    page.graph("Training step", "Its length, over agents.", "s")
        .spread("ncclscope_step_seconds{$JOB,$NODES}");
}

pub(super) fn pipeline(page: &mut DashboardBuilder) {
    let of_stage = |name| latest("max by (stage)", &format!("ncclscope_pipeline_stage_{name}{{$JOB}}"));
    // Only one of the series names the ranks.
    let ranks =
        format!("topk by (stage) (1, {})", latest("max by ($KEY)", "ncclscope_pipeline_stage_ranks{$JOB}"));
    let column = |name| format!("{} * on (stage) group_left (ranks) {ranks} ^ 0", of_stage(name));
    page.folded_section("Pipeline stages").row(8);
    let description = "The stage that waits least sets the pipeline's pace.";
    page.table("Stages", description, &[("stage", "Stage"), ("ranks", "Ranks")])
        .column("Size", "none", &ranks)
        .column("Waiting", "percentunit", &column("wait_ratio"))
        .column("Bubble", "percentunit", &column("bubble_ratio"))
        .column("Sent", "bytes", &column("sent_bytes"))
        .sorted_by("Stage", false)
        .if_empty("No pipeline was seen");
    page.graph("Waiting, by stage", "The share of each stage's time.", "percentunit")
        .query("stage {{stage}}", "max by (stage) (ncclscope_pipeline_stage_wait_ratio{$JOB})")
        .if_empty("No pipeline was seen");
}
