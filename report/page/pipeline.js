// How the job divides its work: pipeline stages, and groups of ranks.

function pipelineSection() {
  const stages = data.pipeline?.stages ?? [];
  if (stages.length === 0) return null;
  const bottlenecks = bottlenecksOf(stages);
  const help = [
    "Inferred from the traffic. The bubble is the time in which a stage waits for another to send, as every pipeline's ",
    "stages do. The stage with the smallest is the bottleneck, and sets the pace",
    bottlenecks.length > 0 ? ". " : "; here all are alike. ",
    "Other waiting is the rest of its time in NCCL.",
  ];
  const cards = el("ol", { class: "stages" }, stages.map((stage) => stageCard(stage, bottlenecks.includes(stage))));
  return section("pipeline", `Pipeline of ${stages.length} stages`, cards, parallelGroups(), aside(help));
}

/** The stages whose bubble is within a point of the smallest, unless that is all of them. */
function bottlenecksOf(stages) {
  const least = Math.min(...stages.map((stage) => stage.bubbleShare));
  const slowest = stages.filter((stage) => stage.bubbleShare < least + 0.01);
  return slowest.length < stages.length ? slowest : [];
}

function parallelGroups() {
  const { dataParallelGroups = [], tensorParallelGroups = [] } = data.pipeline ?? {};
  return [rankGroups("Data-parallel", dataParallelGroups), rankGroups("Tensor-parallel", tensorParallelGroups)];
}

function stageCard({ index, ranks, sentBytes, waitingShare, bubbleShare }, isBottleneck) {
  const figure = (name, value, paint) => [el("dt", {}, paint && swatch(paint), name), el("dd", {}, value)];
  const parts = [
    { name: "Bubble", share: bubbleShare, colour: colour(3) },
    { name: "Other waiting", share: Math.max(0, waitingShare - bubbleShare), colour: colour(1) },
  ];
  return el(
    "li",
    { class: isBottleneck && "bottleneck" },
    el("div", { class: "heading" }, el("h3", {}, `Stage ${index}`), isBottleneck && el("span", { class: "chip" }, "Bottleneck")),
    el("p", { class: "muted ranks", title: format.ranks(ranks) }, `${ranks.length === 1 ? "rank" : "ranks"} ${format.ranks(ranks)}`),
    bar(parts),
    el("dl", {}, parts.map((part) => figure(part.name, format.share(part.share), part.colour)), figure("Sent", format.bytes(sentBytes))),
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
