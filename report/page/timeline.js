// Resources over time: the segments and their details, then a chart for each resource.

function timelineSection() {
  if (!data.timeline || segments.length === 0) return null;
  const { series, stepSeconds } = data.timeline;
  const charts = [...groupBy(series, (it) => it.resource).values()].map(resourceChart);
  const hasGpu = series.some((it) => it.resource === "gpu");
  const help = [
    `A line is the mean of each ${format.seconds(stepSeconds)}, and its shade reaches to the maximum. `,
    el("span", { class: "on-screen" }, "Click a chart, or use the arrow keys on it, to select a segment. Escape returns to the whole job. "),
    !hasGpu && "There are no GPU figures.",
  ];
  const label = "Charts. The left and right arrow keys select a segment, and Escape the whole job.";
  return section(
    "timeline",
    "Over time",
    el("div", { class: "selector" }, segmentList(), segmentDetails()),
    el("div", { id: "charts", tabindex: 0, role: "group", "aria-label": label, onkeydown: selection.onKey }, strip(), charts),
    aside(help),
  );
}

function resourceChart(group) {
  const resource = resourceOf(group[0]);
  if (!resource.top && group.every((series) => series.max.every((value) => !value))) {
    const none = el("span", { class: "muted" }, `${resource.format(0)} throughout`);
    return el("div", { class: "heading unused" }, el("h3", {}, resource.title), none);
  }
  const step = data.timeline.stepSeconds;
  const lines = group.map(({ name, mean, max }, index) => ({ name, colour: colour(index), step, mean, extreme: max }));
  const { capacity } = group[0];
  const limit = capacity != null && !resource.top && el("span", { class: "muted" }, `of ${resource.format(capacity)}`);
  const chart = historyChart({ ...resource, label: `${resource.title} over time`, lines, extremeName: "maximum" });
  selection.follow(chart.showSelection);
  return el("figure", {}, el("figcaption", { class: "heading" }, el("h3", {}, resource.title), limit, legend(lines)), chart);
}

/** The segments along the charts' time: a lane of phases, one of those that the job named, and findings. It stays in view. */
function strip() {
  const [laneHeight, mostFindingLanes] = [22, 3];
  const isPhase = ({ kind }) => !["whole", "named", "finding"].includes(kind);
  const titles = [segments.some(isPhase) && "Phases", segments.some((it) => it.kind === "named") && "Named"].filter(Boolean);
  const laneEnds = [];
  const blocks = segments.filter((segment) => segment.kind !== "whole").map((segment) => {
    if (segment.kind !== "finding") return { segment, lane: isPhase(segment) ? 0 : titles.length - 1 };
    const free = laneEnds.findIndex((end) => end <= segment.from);
    const index = free >= 0 ? free : Math.min(laneEnds.length, mostFindingLanes - 1);
    laneEnds[index] = Math.max(laneEnds[index] ?? 0, segment.to);
    return { segment, lane: titles.length + index };
  });
  if (blocks.length === 0) return null;

  function draw(width) {
    const x = timeScale(width);
    const block = ({ segment, lane }) => {
      const place = { ...extentOf(segment, x), y: lane * laneHeight + 2, height: laneHeight - 3 };
      const listeners = {
        onclick: () => selection.choose(segment === selection.segment ? segments[0] : segment),
        ...tooltip.on((event) => tooltip.show(event, segment.name, [spanOf(segment)])),
      };
      const name = [segment.name, segment.name.split(/[: ]/)[0]].find((text) => 6.2 * text.length + 10 < place.width);
      return svg(
        "g",
        { class: segment === selection.segment && "selected", style: `color: ${segmentColour(segment)}`, ...listeners },
        svg("rect", { ...place, rx: 3, class: place.width < 8 && "slim" }),
        name && svg("text", { x: place.x + 6, y: place.y + 13.5 }, name),
      );
    };
    const title = (text, lane) => text && svg("text", { x: x(0) - 7, y: lane * laneHeight + 15.5, "text-anchor": "end" }, text);
    const isSelected = ({ segment }) => segment === selection.segment;
    const shown = blocks.filter(({ segment }) => selection.shown.includes(segment));
    // The longest go first, so that none hides a short one.
    shown.sort((a, b) => isSelected(a) - isSelected(b) || b.segment.to - b.segment.from - (a.segment.to - a.segment.from));
    return svg(
      "svg",
      { width, height: (titles.length + laneEnds.length) * laneHeight + 2, role: "img", "aria-label": "Segments over time" },
      [...titles, laneEnds.length > 0 && "Findings"].map(title),
      shown.map(block),
    );
  }

  const chart = plot({ id: "strip" }, draw);
  selection.follow(chart.redraw);
  return chart;
}
