// The map of one test, with a cell for each pair of nodes, and beside it all the runs of the chosen pair.

const MAX_MAP_ROWS = 48;
const MAX_LABEL = 14;

function pairMap() {
  const perRow = Math.ceil(nodes.length / MAX_MAP_ROWS);
  const rows = Math.ceil(nodes.length / perRow);
  const rowOf = new Map(nodes.map((node, index) => [node, Math.floor(index / perRow)]));
  const names = shortNames(nodes, MAX_LABEL).filter((_, index) => index % perRow === 0);
  const margin = 10 + 6.4 * Math.max(...names.map((name) => name.length));
  const caption = el("figcaption");
  let cells, unit;

  function update() {
    const placed = tests.get(choice.test).filter(endsOf);
    const sides = (run) => (run.isOneWay || run.nodes.length === 1 ? [endsOf(run)] : [endsOf(run), endsOf(run).reverse()]);
    const entries = placed.flatMap((run) => sides(run).map((pair) => ({ run, pair, at: pair.map((node) => rowOf.get(node)) })));
    cells = [...groupBy(entries, ({ at }) => String(at)).values()];
    const usual = placed.findLast((run) => run.rate != null)?.rate ?? 1e9;
    unit = usual >= 1e9 ? [1e9, "Gbit/s"] : [1e6, "Mbit/s"];

    const pairs = new Set(placed.filter((run) => run.rate != null && run.nodes.length === 2).map((run) => JSON.stringify(run.nodes.toSorted())));
    const key = Object.keys(STATES).filter((state) => placed.some((run) => run.state === state));
    const words = [
      placed.length === 0 ? "This test has no run of one or two known nodes." : `${placed[0].group.measure} in ${unit[1]}.`,
      pairs.size > 0 && `This test measured ${format.number(pairs.size)} of ${format.count((nodes.length * (nodes.length - 1)) / 2, "pair")}.`,
      placed.some((run) => run.isOneWay) && "Senders are on the left.",
      perRow > 1 && `A cell is ${perRow} nodes by ${perRow}.`,
      cells.some((cell) => cell.length > 1) && "A cell shows its worst run.",
    ];
    const entriesOfKey = [...key.map((state) => ({ name: STATES[state].name, colour: paintOf(state) })), { name: "not tested", colour: "var(--well)" }];
    caption.replaceChildren(legend(entriesOfKey), aside(words.filter(Boolean).join(" ")));
    chart.hidden = placed.length === 0;
    chart.redraw();
  }

  const isStrong = (state) => ["slow", "failed", "doubtful"].includes(state);
  const paintOf = (state) => (isStrong(state) ? STATES[state].colour : `color-mix(in srgb, ${STATES[state].colour} 32%, var(--card))`);

  function draw(width) {
    const [left, top] = [margin, 4 + margin * 0.9];
    const side = Math.min(56, (width - left - margin * 0.4) / rows);
    const cell = (entries) => {
      const [{ run, pair, at }] = entries;
      const [x, y, gap] = [left + at[1] * side, top + at[0] * side, side > 12 ? 1 : 0.4];
      const lines = [run.rate == null ? "failed" : `${run.group.measure}: ${rateOf(run)}`, run.file, run.remark].filter(Boolean);
      const figure = run.rate == null ? side >= 10 && "×" : side >= 24 && Number((run.rate / unit[0]).toPrecision(side < 32 && run.rate < unit[0] * 100 ? 2 : 3));
      const isChosen = entries.some((entry) => isBetween(entry.run, choice.pair));
      return svg(
        "g",
        {
          class: ["cell", run.state, isStrong(run.state) && "strong", isChosen && "selected"].filter(Boolean).join(" "),
          "data-pair": pair.join(" "),
          onclick: () => choice.set({ pair, run }),
          ...tooltip.on((event) => tooltip.show(event, run.name, lines)),
        },
        svg("rect", { x: x + gap, y: y + gap, width: side - 2 * gap, height: side - 2 * gap, rx: side > 20 ? 3 : 1, style: `fill: ${paintOf(run.state)}` }),
        figure !== false && svg("text", { x: x + side / 2, y: y + side / 2 + 4 }, figure),
      );
    };
    const stride = Math.ceil(13 / side);
    const label = (name, row) =>
      row % stride === 0 && [
        svg("text", { class: "node", x: left - 6, y: top + (row + 0.5) * side + 4, "text-anchor": "end" }, name),
        svg("text", { transform: `translate(${left + (row + 0.5) * side + 3} ${top - 4}) rotate(-65)` }, name),
      ];
    return svg(
      "svg",
      { width, height: top + rows * side + 2, role: "img", "aria-label": `Pairs of nodes in ${choice.test}` },
      svg("rect", { class: "board", x: left, y: top, width: rows * side, height: rows * side, rx: 3 }),
      names.map(label),
      cells.map(cell),
    );
  }

  const chart = plot({ id: "map" }, draw);
  choice.follow(update);
  return el("figure", {}, chart, caption);
}

function menu(id, label, options, onchange) {
  return el("select", { id, "aria-label": label, onchange }, options.map((option) => el("option", { value: option }, option)));
}

function pairDetails() {
  const lookUp = () => choice.set({ pair: menus.map((it) => it.value) });
  const menus = [menu("node", "Node", nodes, lookUp), menu("peer", "Its peer", nodes, lookUp)];
  const holder = el("div", { id: "pair-runs", "aria-live": "polite" });
  let drawnPair;
  choice.follow(() => {
    const { pair } = choice;
    menus.forEach((it, end) => (it.value = pair[end]));
    if (drawnPair === JSON.stringify(pair)) return holder.firstChild.markChosen?.();
    drawnPair = JSON.stringify(pair);
    const own = runs.filter((run) => isBetween(run, pair));
    const none = data.allRuns > runs.length ? "None of this page's runs is of this pair." : "This pair was not tested by itself.";
    const [first, extra] = tests.size > 1 ? [["Test", (run) => run.group.title], (run) => run.name] : [["Run", (run) => run.name], () => null];
    holder.replaceChildren(own.length > 0 ? runListing(own.slice(0, MAX_ROWS), first, extra, 8) : aside(none));
    if (own.length > MAX_ROWS) holder.append(aside(`These are the worst ${MAX_ROWS} of ${format.count(own.length, "run")}.`));
  });
  return el("div", {}, el("div", { class: "controls" }, el("h3", {}, "Pair"), menus), holder);
}

function pairsSection() {
  const test = menu("test", "Test", [...tests.keys()].sort(), () => choice.set({ test: test.value }));
  choice.follow(() => (test.value = choice.test));
  const controls = tests.size > 1 && el("div", { class: "controls" }, el("h3", {}, "Test"), test);
  return section("pairs", "Pairs", el("div", { class: "halves" }, el("div", {}, controls, pairMap()), pairDetails()));
}
