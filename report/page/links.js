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

  const nameOfLink = ({ from, to }, nameOf) => `${nameOf(from)} → ${nameOf(to)}`;
  const option = (link, index) => el("option", { value: index }, nameOfLink(link, names.menuNameOf));
  const menu = el("select", { id: "link", onchange: () => choose(links[menu.value]) }, links.map(option));
  const map = linkMap(links, { ...names, chosen: () => chosen, choose });
  const [state, details] = [el("span", { class: "muted", "aria-live": "polite" }), el("div", { id: "link-details" })];

  function choose(link) {
    [chosen, menu.value] = [link, links.indexOf(link)];
    chart = link.history && rateChart(link, median);
    const [whole, listed] = [names.nameOf, names.menuNameOf].map((nameOf) => nameOfLink(link, nameOf));
    state.textContent = `${whole === listed ? "" : `${whole}: `}${stateOf(link)}; ${format.bytes(link.bytes)} sent`;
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
  const whole = data.places.map((place) => place.node);
  const hasPorts = data.places.some((place) => isShared(place) && place.rank == null);
  const [listed, nodes] = [shortNames(whole, 24), shortNames(whole, hasPorts ? 10 : 18)];
  const withDetail = (names) => (index) => names[index] + (isShared(data.places[index]) ? ` (${detail(data.places[index])})` : "");
  const details = shortNames(data.places.map((place) => (isShared(place) ? detail(place) : "")), 9);
  const short = data.places.map((place, index) =>
    isShared(place) && place.rank != null ? detail(place) : `${nodes[index]} ${details[index]}`.trim(),
  );
  return { nameOf: withDetail(whole), menuNameOf: withDetail(listed), shortNameOf: (index) => short[index] };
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

/** Dots are transfers that were timed, and dashed lines were fitted through them. */
function sizeChart({ rate, fastest, all, bySize }) {
  const timed = bySize.filter(([size]) => size > 0).sort((a, b) => a[0] - b[0]);
  const [least, most] = timed.length > 1 ? [timed[0][0], timed.at(-1)[0]] : [2 ** 10, 2 ** 22];
  const sizes = Array.from({ length: 13 }, (_, index) => least * (most / least) ** (index / 12));
  const fitted = (to, [latency, bits]) => ({
    name: `fitted to ${to}: ${latency ? `${format.seconds(latency)} + ` : ""}size at ${format.rate(bits)}`,
    points: sizes.map((size) => [size, (latency ?? 0) + (8 * size) / bits]),
    dashed: true,
    isModel: true,
  });
  const fits = [fastest && fitted("the fastest", fastest), all && fitted("all", all)].filter(Boolean);
  if (fits.length === 0 && timed.length < 2) {
    if (rate == null) return aside("This link carried too little to be timed. That does not show it to be healthy.");
    const known = timed.map(([size, seconds]) => `Only transfers of ${format.bytes(size)} were timed, the fastest at ${format.seconds(seconds)}`);
    return aside(known[0] ?? "This report has no times of single transfers", ", so there is no chart of time against size.");
  }
  return curves({
    label: "The link's time against size",
    x: { title: "Size of a transfer", format: format.bytes, log: true, base: 4 },
    y: { title: "Time against size", format: format.seconds, log: true },
    lines: [{ name: "measured: the fastest of each size", points: timed, isScattered: true }, ...fits],
    height: 170,
  });
}
