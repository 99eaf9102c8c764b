// How the job divides its work: pipeline stages, and groups of ranks.

function pipelineSection() {
  const stages = data.pipeline?.stages ?? [];
  if (stages.length === 0) return null;
  const help =
    "Inferred from the traffic. Waiting is all time in NCCL, and the bubble is the part of it " +
    "in which a stage waits for another to send.";
  const cards = el("ol", { class: "stages" }, stages.map(stageCard));
  return section("pipeline", `Pipeline of ${stages.length} stages`, cards, parallelGroups(), aside(help));
}

function parallelGroups() {
  const { dataParallelGroups = [], tensorParallelGroups = [] } = data.pipeline ?? {};
  return [rankGroups("Data-parallel", dataParallelGroups), rankGroups("Tensor-parallel", tensorParallelGroups)];
}

function stageCard({ index, ranks, sentBytes, waitingShare, bubbleShare }) {
  const figure = (name, value, paint) => [el("dt", {}, paint && swatch(paint), name), el("dd", {}, value)];
  return el(
    "li",
    {},
    el("h3", {}, `Stage ${index}`),
    el("p", { class: "muted ranks", title: format.ranks(ranks) }, `${ranks.length === 1 ? "rank" : "ranks"} ${format.ranks(ranks)}`),
    bar([
      { share: bubbleShare, colour: colour(1) },
      { share: Math.max(0, waitingShare - bubbleShare), colour: colour(0) },
    ]),
    el(
      "dl",
      {},
      figure("Bubble", format.percent(100 * bubbleShare), colour(1)),
      figure("Waiting in all", format.percent(100 * waitingShare)),
      figure("Sent", format.bytes(sentBytes)),
    ),
  );
}

function rankGroups(kind, groups) {
  if (groups.length === 0) return null;
  const mostShown = 16;
  const group = (ranks) => el("span", { class: "group ranks", title: format.ranks(ranks) }, format.ranks(ranks));
  const more = groups.length > mostShown && el("span", { class: "muted" }, `and ${groups.length - mostShown} more`);
  const heading = el("h3", {}, `${kind} ${groups.length === 1 ? "group" : "groups"}, by rank`);
  return el("div", { class: "heading groups" }, heading, groups.slice(0, mostShown).map(group), more);
}
