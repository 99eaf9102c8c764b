// Operations: bandwidth by size and algorithm, and which of them took the time.

function operationsSection() {
  if (data.operations.length === 0) return null;
  const secondsOf = (operation) => operation.medianSeconds ?? operation.meanSeconds;
  const totalOf = (operation) => operation.count * (secondsOf(operation) ?? 0);
  const costliest = [...data.operations].sort((a, b) => totalOf(b) - totalOf(a));
  const total = costliest.reduce((sum, operation) => sum + totalOf(operation), 0);

  // An earlier release's reports have no bus bandwidth.
  const hasBus = costliest.some((operation) => operation.busBytesPerSecond != null);
  const bandwidthOf = (it) => (hasBus ? it.busBytesPerSecond : secondsOf(it) ? it.bytes / secondsOf(it) : null);
  const title = hasBus ? "Bus bandwidth" : "Algorithm bandwidth";
  const timed = costliest.filter((operation) => bandwidthOf(operation) > 0);
  const kinds = groupBy(timed, ({ name, algorithm }) => (algorithm ? `${name}, ${algorithm}` : name));
  const line = ([name, alike]) => ({ name, points: alike.map((it) => [it.bytes, bandwidthOf(it)]).sort((a, b) => a[0] - b[0]) });
  const chart = timed.length > 0 && curves({
    label: "Bandwidth by size and algorithm",
    x: { title: "Size of the operation", format: format.bytes, log: true, base: 4 },
    y: { title, format: format.bandwidth },
    lines: [...kinds].map(line),
    joinsWithin: 16,
  });

  const isMean = costliest.some((operation) => operation.meanSeconds != null);
  const known = (value, spell) => (value == null ? "–" : spell(value));
  const row = (operation) => [
    [operation.name, " ", el("span", { class: "muted" }, [operation.algorithm, operation.protocol].filter(Boolean).join(" "))],
    `${isMean ? "≤ " : ""}${format.bytes(operation.bytes)}`,
    format.number(operation.count),
    known(secondsOf(operation), format.seconds),
    known(bandwidthOf(operation), format.bandwidth),
    total > 0 ? format.percent((100 * totalOf(operation)) / total) : "–",
  ];
  const headings = ["Operation", "Size", "Count", isMean ? "Mean" : "Median", "Bandwidth", "Of the time"];
  return section("operations", "Operations", el("div", { class: chart && "pair" }, chart, table(headings, costliest.map(row))));
}
