// The runs, what is chosen among them, and the tables that list them.

const MAX_ROWS = 300;
const STATES = {
  slow: { name: "slow", colour: "var(--bad)" },
  failed: { name: "failed", colour: "var(--text)" },
  doubtful: { name: "doubtful", colour: "var(--warn)" },
  unjudged: { name: "not compared", colour: "var(--muted)" },
  healthy: { name: "as expected", colour: "var(--accent)" },
};

/** Worst first, as is every list that is made from them. */
const runs = data.runs.map((run) => ({ ...run, group: data.groups[run.group] }));
const nodes = [...new Set(runs.flatMap((run) => run.nodes))].sort(new Intl.Collator("en", { numeric: true }).compare);
/** A test's runs share a map and a chart, even where they end at different sizes. */
const tests = groupBy(runs, (run) => run.group.family);

/** The two ends of a run that has a place on the map. One node's own run is on the diagonal. */
const endsOf = (run) => (run.nodes.length === 1 || run.nodes.length === 2 ? [run.nodes[0], run.nodes.at(-1)] : null);

function isBetween(run, [one, other]) {
  const [from, to] = endsOf(run) ?? [];
  return (from === one && to === other) || (from === other && to === one);
}

/** The test that is shown, the pair that is looked up, and the run whose curves are picked out. */
const choice = {
  followers: [],

  follow(follower) {
    choice.followers.push(follower);
  },

  set({ test = choice.test, pair = choice.pair, run }) {
    run ??= pair && tests.get(test).find((it) => isBetween(it, pair));
    Object.assign(choice, { test, pair, run });
    for (const follower of choice.followers) follower();
  },

  setRun(run) {
    choice.set({ test: run.group.family, pair: endsOf(run) ?? choice.pair, run });
  },
};

const rateOf = (run) => (run.rate == null ? "–" : format.rate(run.rate));
const shareOf = (run) => (run.rate != null && run.reference > 0 ? format.share(run.rate / run.reference) : "–");
const timeOf = (seconds) => (seconds == null ? "–" : format.seconds(seconds));

/**
 * Columns are [heading, cell], or false. Rows after the first `open` wait behind a button. On a phone, a row's first
 * cell and its source take a line each.
 */
function listing(columns, items, { isChosen, open }) {
  const shown = columns.filter(Boolean);
  const element = table(shown.map(([heading]) => heading), items.map((item) => shown.map(([, cell]) => cell(item))));
  const rows = [...element.querySelectorAll("tbody tr")];
  const folded = rows.slice(open);

  function unfold({ currentTarget }) {
    for (const row of folded) row.classList.remove("folded");
    folded[0].querySelector("button").focus();
    currentTarget.remove();
  }
  for (const row of folded) row.classList.add("folded");
  if (folded.length > 0) element.append(el("button", { type: "button", class: "more", onclick: unfold }, `Show ${folded.length} more`));
  element.classList.add("listing");
  element.markChosen = () => items.forEach((item, index) => rows[index].classList.toggle("selected", isChosen(item)));
  element.markChosen();
  return element;
}

function chooser(name, onclick) {
  return el("button", { type: "button", class: "link", onclick }, name);
}

/** `first` is the column that tells these runs apart. */
function runListing(shown, [heading, nameOf], extra, open) {
  const measures = new Set(shown.map((run) => run.group.measure));
  const source = (run) => el("span", { class: "source" }, [extra(run), run.file, run.remark].filter(Boolean).map((it) => el("span", {}, it)));
  const columns = [
    [heading, (run) => chooser(nameOf(run), () => choice.setRun(run))],
    [measures.size === 1 ? [...measures][0] : "Bandwidth", rateOf],
    ["Of expected", shareOf],
    shown.some((run) => run.latency != null) && ["Latency", (run) => timeOf(run.latency)],
    ["Result", (run) => el("span", { class: `state ${run.state}` }, STATES[run.state].name)],
    [el("span", { class: "source" }, shown.some((run) => run.file) ? "File" : "Remark"), source],
  ];
  return listing(columns, shown, { isChosen: (run) => run === choice.run, open });
}

function testsSection() {
  const rate = (index) => (group) => (group.rates ? format.rate(group.rates[index]) : "–");
  const counted = (state) => (group) => el("span", { class: group[state] > 0 && `state ${state}` }, format.number(group[state]));
  const columns = [
    ["Test", (group) => chooser(group.title, () => choice.setRun(runs.find((run) => run.group === group) ?? runs[0]))],
    ["Runs", (group) => format.number(group.runs)],
    ["Slow", counted("slow")],
    ["Failed", counted("failed")],
    ["Lowest", rate(0)],
    ["Median", rate(1)],
    ["Highest", rate(2)],
    data.groups.some((group) => group.latency != null) && ["Latency", (group) => timeOf(group.latency)],
  ];
  const isBad = (group) => group.slow + group.failed > 0;
  const groups = data.groups.toSorted((a, b) => b.slow - a.slow || b.failed - a.failed || b.runs - a.runs);
  const list = listing(columns, groups, { isChosen: (group) => group.family === choice.test, open: Math.max(10, groups.filter(isBad).length) });
  choice.follow(list.markChosen);
  const left =
    data.allRuns > runs.length &&
    aside(`Below are the worst ${format.number(runs.length)} of ${format.count(data.allRuns, "run")}. A report in JSON has them all.`);
  return section("tests", "Tests", list, aside(data.measures.join(" ")), left);
}

function runsSection() {
  const filter = el("input", { id: "filter", type: "search", placeholder: "Nodes, GPU or file", "aria-label": "Filter the runs", oninput: draw });
  const [count, holder] = [el("span", { class: "muted", "aria-live": "polite" }), el("div")];
  let drawnTest;

  function draw() {
    const [all, words] = [tests.get(choice.test), filter.value.toLowerCase().split(/[\s,]+/)];
    const found = all.filter((run) => words.every((word) => `${run.name} ${run.nodes} ${run.file ?? ""}`.toLowerCase().includes(word)));
    const hasGroups = all.some((run) => run.group !== all[0].group);
    const sizes = (run) => hasGroups && run.rate != null && run.group.title.slice(choice.test.length).trim();
    const some = found.length < all.length ? `${format.number(found.length)} of ` : "";
    const left = found.length > MAX_ROWS ? ` The worst ${MAX_ROWS} are listed: filter to find any other.` : "";
    count.textContent = `${some}${format.count(all.length, "run")} of ${choice.test}.${left}`;
    holder.replaceChildren(runListing(found.slice(0, MAX_ROWS), ["Run", (run) => run.name], sizes, 30));
    drawnTest = choice.test;
  }
  // Drawing the table anew would take the keyboard's focus from it.
  choice.follow(() => (drawnTest === choice.test ? holder.firstChild.markChosen() : draw()));
  return section("runs", "Runs", el("div", { class: "controls" }, filter, count), holder);
}
