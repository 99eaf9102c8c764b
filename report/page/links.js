// Links: the map, and for the chosen link its rate over time and its time against size.

function linksSection() {
  if (data.links.length === 0) return data.ranks > 0 && section("links", "Links", aside("No traffic between nodes was seen."));
  const histories = new Map((data.timeline?.links ?? []).map((history) => [history.link, history]));
  const links = data.links.map(([index, from, to, bytes, rate, fastest, all, finding], place) => (
    { from, to, bytes, rate, fastest, all, bySize: data.fastestBySize[place] ?? [], blame: data.blames[finding], history: histories.get(index) }
  ));
  const names = placeNames();
  const median = medianHistory(links);
  let [chosen, chart] = [links[0], undefined];

  const option = (link, index) => el("option", { value: index }, `${names.nameOf(link.from)} → ${names.nameOf(link.to)}`);
  const menu = el("select", { id: "link", onchange: () => choose(links[menu.value]) }, links.map(option));
  const map = linkMap(links, { ...names, chosen: () => chosen, choose });
  const [state, details] = [el("span", { class: "muted", "aria-live": "polite" }), el("div", { id: "link-details" })];

  function choose(link) {
    [chosen, menu.value] = [link, links.indexOf(link)];
    chart = link.history && rateChart(link, median);
    state.textContent = `${stateOf(link)}; ${format.bytes(link.bytes)} sent`;
    details.replaceChildren(...[chart?.element, sizeChart(link)].filter(Boolean));
    map.redraw();
  }
  choose(chosen);
  selection.follow(() => {
    const { finding } = selection.segment ?? {};
    const blamed = finding != null && chosen.blame?.id !== finding && links.find((link) => link.blame?.id === finding);
    if (blamed) choose(blamed);
    chart?.showSelection();
  });

  const left = data.allLinks > links.length && aside(`These are the worst ${format.number(links.length)} of ${format.count(data.allLinks, "link")}.`);
  const chooser = el("div", { class: "heading" }, el("label", { for: "link" }, el("h3", {}, "Link")), menu, state);
  return section("links", "Links", left, el("div", { class: "pair" }, map.element, el("div", {}, chooser, details)));
}

/** A node's name is enough, unless it has several ends. */
function placeNames() {
  const byNode = groupBy(data.places, (place) => place.node);
  const detail = ({ rank, nics, gpu }) => (rank != null ? `rank ${rank}` : (nics?.join(", ") ?? gpu));
  const isShared = (place) => byNode.get(place.node).length > 1 && detail(place) != null;
  const clipped = (name) => (name.length > 14 ? `…${name.slice(-13)}` : name);
  const naming = (spell) => (index) => spell(data.places[index]);
  return {
    nameOf: naming((place) => (isShared(place) ? `${place.node} (${detail(place)})` : place.node)),
    shortNameOf: naming((place) => clipped(isShared(place) && place.rank != null ? detail(place) : place.node)),
  };
}

const bitsOf = (megabits) => megabits.map((value) => (value == null ? null : value * 1e6));

function quantileOf(values, share) {
  const known = values.filter((value) => value != null).sort((a, b) => a - b);
  return known[Math.floor(known.length * share)];
}

/** What the job's links usually did at each time, at the coarsest step that any has. */
function medianHistory(links) {
  const histories = links.map((link) => link.history).filter(Boolean);
  if (histories.length < 3) return null;
  const step = histories.reduce((most, history) => Math.max(most, history.stepSeconds), 0);
  const alike = histories.filter((history) => history.stepSeconds === step);
  const mean = alike[0].meanMegabits.map((_, index) => quantileOf(alike.map((history) => history.meanMegabits[index]), 0.5));
  return { name: "median of the job's links", colour: "var(--muted)", step, mean: bitsOf(mean) };
}

function rateChart({ history, blame }, median) {
  const [mean, extreme] = [history.meanMegabits, history.leastMegabits].map(bitsOf);
  const lines = [median, { name: "this link", colour: colour(0), step: history.stepSeconds, mean, extreme }].filter(Boolean);
  const level = blame?.expected;
  // A socket's buffer can make a first burst look many times faster than the wire.
  const most = 1.5 * Math.max(level ?? 0, ...lines.map((line) => quantileOf(line.mean, 0.75) ?? 0));
  const label = "The link's rate over time";
  const chart = historyChart({ label, lines, format: format.rate, level, most, extremeName: "lowest", height: 150 });
  const key = legend([...lines].reverse().concat(level ? { name: "expected", colour: "var(--good)" } : []));
  const caption = el("figcaption", {}, el("h3", {}, "Rate over time"), key);
  return { element: el("figure", {}, caption, chart), showSelection: chart.showSelection };
}

/** Dots are transfers that were timed. Lines were fitted through them, or else follow from the link's rate. */
function sizeChart({ rate, fastest, all, bySize }) {
  const sizes = Array.from({ length: 13 }, (_, index) => 1024 * 2 ** index);
  const line = (name, [latency, bits]) => ({
    name,
    points: sizes.map((size) => [size, (latency ?? 0) + (8 * size) / bits]),
    dashed: latency == null,
    isModel: true,
  });
  const fitted = (through, fit) =>
    fit && line(`through ${through}: ${fit[0] == null ? "" : `${format.seconds(fit[0])} + `}size at ${format.rate(fit[1])}`, fit);
  const fits = [fitted("the fastest", fastest), fitted("all", all)].filter(Boolean);
  if (fits.length === 0 && rate == null) return aside("This link carried too little to be timed. That does not show it to be healthy.");
  const dots = { name: "fastest of each size", points: [...bySize].sort((a, b) => a[0] - b[0]), isScattered: true };
  const byRate = rate != null && fits.length === 0 && { ...line(`at ${format.rate(rate)}`, [null, rate]), colour: "var(--muted)" };
  return curves({
    label: "The link's time against size",
    x: { title: "Size of a transfer", format: format.bytes, log: true, base: 4 },
    y: { title: "Time against size", format: format.seconds, log: true },
    lines: [dots, ...fits, byRate].filter(Boolean),
    height: 170,
  });
}
