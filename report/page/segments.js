// The list of segments with its filter, and the selected one's statistics.

const RESOURCES = new Map([
  ["step", { title: "Training step", format: format.seconds }],
  ["nccl", { title: "Time in NCCL", format: format.percent, top: 100 }],
  ["gpu", { title: "GPU", format: format.percent, top: 100 }],
  ["gpuMemory", { title: "GPU memory", format: format.bytes, isBinary: true }],
  ["cpu", { title: "CPU", format: format.cores }],
  ["memory", { title: "Memory", format: format.bytes, isBinary: true }],
  ["network", { title: "Network", format: format.rate }],
]);
const resourceOf = (series) => RESOURCES.get(series?.resource) ?? { title: "Other", format: format.number };

/** Radio buttons, so that the arrow keys work as people expect. */
function segmentList() {
  const rows = segments.map((segment) => {
    const radio = el("input", { type: "radio", name: "segment", onchange: () => selection.choose(segment) });
    const length = el("span", { class: "muted" }, format.seconds(segment.to - segment.from));
    const name = el("span", { class: "name" }, segment.name);
    return { segment, radio, label: el("label", {}, radio, swatch(segmentColour(segment)), name, length) };
  });
  const list = el("div", { class: "choices", role: "radiogroup", "aria-label": "Segments" }, rows.map((row) => row.label));

  function filter() {
    const words = search.value.trim().toLowerCase();
    selection.filter((it) => it.name.toLowerCase().includes(words) && (!kind.value || kind.value === it.kind));
  }
  const search = el("input", { type: "search", placeholder: "Filter", "aria-label": "Filter segments by name", oninput: filter });
  const kinds = [["", "All kinds"], ["finding", "Findings"], ["pause", "Pauses"], ["steady", "Training"]];
  if (segments.some((segment) => segment.kind === "named")) kinds.push(["named", "Named by the job"]);
  const options = kinds.map(([value, name]) => el("option", { value }, name));
  const kind = el("select", { "aria-label": "Filter segments by kind", onchange: filter }, options);

  selection.follow(() => {
    if (selection.shown === segments) [search.value, kind.value] = ["", ""];
    const hasFocus = list.contains(document.activeElement);
    for (const { segment, radio, label } of rows) {
      label.hidden = !selection.shown.includes(segment);
      radio.checked = segment === selection.segment;
      if (radio.checked) reveal(label, list);
      // The arrow keys go on from the focus.
      if (radio.checked && hasFocus) radio.focus({ preventScroll: true });
    }
  });
  return el("div", { id: "segments" }, el("div", { class: "filter" }, search, kind), list);
}

/** Scrolls the list alone: `scrollIntoView` would move the page from under the pointer. */
function reveal(item, list) {
  const bottom = item.offsetTop + item.offsetHeight;
  list.scrollTop = Math.min(item.offsetTop, Math.max(list.scrollTop, bottom - list.clientHeight));
}

function segmentDetails() {
  const byName = new Map(data.timeline.series.map((series) => [series.name, series]));
  const row = ({ series, mean, p10, p50, p90, max, spikes }) => [
    series,
    [mean, p10, p50, p90, max].map(resourceOf(byName.get(series)).format),
    spikes == null ? "–" : el("span", { class: spikes > 0 && "spiking" }, spikes),
  ].flat();
  const headings = ["Resource", "Mean", "10th", "50th", "90th", "Maximum", "Spikes over 90%"];

  const [heading, figures] = [el("div", { class: "heading", "aria-live": "polite" }), el("div")];
  selection.follow(() => {
    const { segment } = selection;
    const began = format.utc(Date.parse(segment.since));
    const when = `${format.seconds(segment.to - segment.from)}, from ${began}`;
    heading.replaceChildren(el("h3", {}, segment.name), el("span", { class: "muted" }, when));
    const rows = segment.statistics.map(row);
    figures.replaceChildren(rows.length > 0 ? table(headings, rows) : aside("Nothing was sampled in this segment."));
    // The whole job's are at the top of the page.
    if (segment.kind !== "whole" && segment.suggestions.length > 0) {
      figures.append(el("ul", { class: "notes" }, segment.suggestions.map((sentence) => el("li", {}, sentence))));
    }
  });
  return el("div", { id: "details" }, heading, figures);
}
