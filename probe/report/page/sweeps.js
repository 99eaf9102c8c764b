// One test's bandwidth and time against the size of a message.

/** As many as there are colours. */
const MAX_NAMED_CURVES = 8;
const MAX_BAD_CURVES = 64;

function sweepsSection() {
  const [charts, notice] = [el("div", { class: "halves" }), aside()];
  const size = { title: "Size of a message", format: format.bytes, log: true, base: 4 };

  /** Each has its own colour, or where there are many, the colour of its part. */
  function pick(swept) {
    const drawable = swept.filter((run) => run.curves);
    if (drawable.length <= MAX_NAMED_CURVES) return { lines: drawable.map((run, index) => ({ run, colour: colour(index) })) };
    const finished = drawable.filter((run) => run.rate != null);
    const medians = finished.filter((run) => run.rate === run.group.rates[1]);
    const bad = (state) => drawable.filter((run) => run.state === state).slice(0, MAX_BAD_CURVES);
    const parts = [
      { name: "doubtful", colour: "var(--warn)", runs: bad("doubtful") },
      { name: "slow", colour: "var(--bad)", runs: bad("slow") },
      { name: "median", colour: "var(--muted)", runs: [...groupBy(medians, (run) => run.group).values()].map(([run]) => run) },
      { name: choice.run?.name, colour: "var(--accent)", runs: drawable.filter((run) => run === choice.run) },
    ].filter((part) => part.runs.length > 0);
    const colours = new Map(parts.flatMap((part) => part.runs.map((run) => [run, part.colour])));
    // The last is drawn on top.
    const lines = [...colours].map(([run, paint]) => ({ run, colour: paint })).sort((a, b) => (a.run === choice.run) - (b.run === choice.run));
    return { lines, key: parts.reverse() };
  }

  function chart({ lines, key }, index, y) {
    const drawn = lines.map(({ run, colour: paint }) => ({ name: run.name, colour: paint, points: run.curves[index] }));
    if (drawn.every((line) => line.points.length < 2)) return null;
    const figure = curves({ label: `${y.title} by size`, x: size, y, lines: drawn, height: 280 });
    if (key) figure.querySelector(".legend")?.replaceWith(legend(key));
    return figure;
  }

  function draw() {
    const all = tests.get(choice.test);
    const hasCurve = (run) => run.curves?.some((points) => points.length > 1) ?? true;
    // The two directions of a probe share one ping-pong.
    const alike = groupBy(all.filter(hasCurve), (run) => (run.file || !run.curves ? run : String(run.curves)));
    const swept = [...alike.values()].map((same) => same.find((run) => run === choice.run) ?? same[0]);
    const picked = pick(swept);
    const { measure } = all[0].group;
    const rate = { title: all[0].file ? measure : "Ping-pong bandwidth", format: format.rate };
    const time = { title: "Time", format: format.seconds, log: true };
    charts.replaceChildren(...[rate, time].map((y, index) => chart(picked, index, y)).filter(Boolean));

    const [undrawn, absent] = [swept.length - picked.lines.length, swept.filter((run) => !run.curves).length];
    const slow = swept.filter((run) => run.state === "slow").length - picked.lines.filter(({ run }) => run.state === "slow").length;
    const words = [
      swept.length === 0 ? `${choice.test} has no run of more than one size.` : `${choice.test}:`,
      swept.length > 0 && `${undrawn > 0 ? `${picked.lines.length} of ` : ""}${format.count(swept.length, "curve")}.`,
      slow > 0 && `${format.count(slow, "slow one")} did not fit.`,
      undrawn > absent && "Choose a run or a pair to draw any other.",
      absent > 0 && `The page has no room for the curves of the best ${format.count(absent, "run")}.`,
    ];
    notice.textContent = words.filter(Boolean).join(" ");
  }
  choice.follow(draw);
  return section("sweeps", "By size", notice, charts);
}
