// The map of links: a row for each sender and a column for each receiver. Only a finding makes a cell red.

const MAX_MAP_ROWS = 32;
/** Start-up leaves links that carried a few bytes once. */
const isIdle = (link) => link.rate == null && link.bytes < 2 ** 20 && !link.blame;

/** `links` are worst first. Where there are too many ends, a cell stands for a block, and shows its worst link. */
function linkMap(links, { nameOf, shortNameOf, chosen, choose }) {
  const perRow = Math.ceil(data.places.length / MAX_MAP_ROWS);
  const rows = Math.ceil(data.places.length / perRow);
  const rowOf = (place) => Math.floor(place / perRow);
  const cells = [...groupBy(links, (link) => rowOf(link.from) * rows + rowOf(link.to)).values()];
  const fastest = links.reduce((most, link) => Math.max(most, link.rate ?? 0), 1);
  const names = Array.from({ length: rows }, (_, row) => shortNameOf(row * perRow));
  const margin = 14 + 6.2 * names.reduce((most, name) => Math.max(most, name.length), 0);

  function paintOf(link) {
    const { rate, blame } = link;
    if (blame) return { fill: blame.isOpen ? "var(--bad)" : "var(--warn)", isStrong: true };
    if (rate == null) return { fill: isIdle(link) ? "var(--line)" : "var(--idle)" };
    const strength = 0.12 + (0.38 * rate) / fastest;
    return { fill: `color-mix(in srgb, var(--accent) ${100 * strength}%, var(--card))` };
  }

  function draw(width) {
    const [left, top] = [margin + 14, 18 + margin * 0.75];
    const side = Math.max(3, Math.min(84, Math.floor((width - left - margin / 2) / rows)));
    const stride = Math.ceil(14 / side);
    const cell = (group) => {
      const [link] = group;
      const [x, y] = [left + rowOf(link.to) * side, top + rowOf(link.from) * side];
      const { fill: paint, isStrong } = paintOf(link);
      const rate = link.blame?.isOpen ? link.rate : (link.blame?.rate ?? link.rate);
      const [figure, unit] = rate == null ? [isIdle(link) ? "" : "?"] : format.rate(rate).split(" ");
      const heading = `${nameOf(link.from)} → ${nameOf(link.to)}`;
      const lines = [stateOf(link), group.length > 1 && `the worst of ${format.count(group.length, "link")}`];
      const text = (content, offset) => svg("text", { x: x + side / 2, y: y + side / 2 + offset }, content);
      return svg(
        "g",
        {
          class: `cell ${isStrong ? "strong" : ""} ${group.includes(chosen()) ? "selected" : ""}`,
          onclick: () => choose(link),
          ...tooltip.on((event) => tooltip.show(event, heading, lines)),
        },
        svg("rect", { x: x + 1, y: y + 1, width: side - 2, height: side - 2, rx: side > 20 ? 4 : 1, style: `fill: ${paint}` }),
        side >= 40 && (unit ? [text(figure, -1), text(unit, 11)] : text(figure, 4)),
      );
    };
    const label = (name, row) => {
      const middle = (row + 0.5) * side;
      return row % stride === 0 && [
        svg("text", { x: left - 6, y: top + middle + 4, "text-anchor": "end" }, name),
        svg("text", { transform: `translate(${left + middle} ${top - 6}) rotate(-45)` }, name),
      ];
    };
    const centre = (rows * side) / 2;
    return svg(
      "svg",
      { width, height: top + rows * side + 2, role: "img", "aria-label": "Links by sender and receiver" },
      svg("text", { x: left + centre, y: 10, "text-anchor": "middle" }, "Receiver"),
      svg("text", { transform: `translate(9 ${top + centre}) rotate(-90)`, "text-anchor": "middle" }, "Sender"),
      svg("rect", { class: "board", x: left, y: top, width: rows * side, height: rows * side, rx: 4 }),
      names.map(label),
      cells.map(cell),
    );
  }

  const key = [
    { name: "measured: stronger is faster", colour: "color-mix(in srgb, var(--accent) 50%, var(--card))" },
    links.some((link) => link.blame?.isOpen) && { name: "in a finding", colour: "var(--bad)" },
    links.some((link) => link.blame?.isOpen === false) && { name: "in a finding that cleared", colour: "var(--warn)" },
    links.some((link) => link.rate == null && !isIdle(link)) && { name: "unmeasured", colour: "var(--idle)" },
    links.some(isIdle) && { name: "barely used", colour: "var(--line)" },
  ];
  const chart = plot({ id: "map" }, draw);
  const help = aside(
    perRow > 1 && `A cell is ${perRow} senders by ${perRow} receivers, and shows their worst link. `,
    "Links that share a NIC each read low, so a low rate alone is no fault.",
  );
  return { element: el("figure", {}, chart, legend(key.filter(Boolean)), help), redraw: chart.redraw };
}

function stateOf(link) {
  const { rate, blame } = link;
  const last = isIdle(link) ? "barely used" : rate == null ? "unmeasured" : `last measured at ${format.rate(rate)}`;
  return blame?.rate == null || blame.isOpen ? last : `${format.rate(blame.rate)} while it was slow, ${last}`;
}
