// A chart of one figure against another, such as bandwidth against size.

/**
 * `x` and `y` are {title, format, log, base}. Each line is {name, points: [[x, y], ...], dashed, colour}, and one with
 * `isModel` has no dots, since nothing was measured at its points. Straight strokes join the points, but not those
 * whose x differ by more than the factor `joinsWithin`, nor those of a line with `isScattered`.
 */
function curves({ label, x: across, y: up, lines, height = 240, joinsWithin = Infinity }) {
  const fits = (value, axis) => Number.isFinite(value) && (axis.log ? value > 0 : value >= 0);
  const drawn = lines
    .map((line, index) => ({ colour: colour(index), ...line, points: line.points.filter(([x, y]) => fits(x, across) && fits(y, up)) }))
    .filter((line) => line.points.length > 0);
  if (drawn.length === 0) return aside("There is nothing to draw.");
  const points = drawn.flatMap((line) => line.points.map((point) => ({ line, point })));
  const measured = points.filter(({ line }) => !line.isModel);

  function ticksOf(axis, index, count) {
    const values = points.map(({ point }) => point[index]);
    const [low, high] = [Math.min, Math.max].map((pick) => values.reduce((a, b) => pick(a, b)));
    return axis.log ? powersAround([low, high], count, axis.base ?? 10) : ticksUpTo(high, count - 1, axis.base === 2);
  }

  function draw(width) {
    const [left, right, top, bottom] = [72, width - 22, 8, height - 36];
    const [xTicks, yTicks] = [ticksOf(across, 0, Math.max(3, Math.floor((right - left) / 75))), ticksOf(up, 1, up.log ? 7 : 5)];
    const x = scale([xTicks[0], xTicks.at(-1)], [left, right], across.log);
    const y = scale([yTicks[0], yTicks.at(-1)], [bottom, top], up.log);
    const joins = (a, before) => before !== undefined && !(a / before[0] > joinsWithin);
    const path = ({ points: own }) => own.map(([a, b], index) => `${joins(a, own[index - 1]) ? "L" : "M"}${x(a)} ${y(b)}`).join("");
    const dots = (line) => line.points.map(([a, b]) => svg("circle", { class: "point", cx: x(a), cy: y(b), r: 3.5 }));

    function showNearest(event) {
      const corner = event.currentTarget.getBoundingClientRect();
      const distance = ({ point: [a, b] }) => Math.hypot(corner.x + x(a) - event.clientX, corner.y + y(b) - event.clientY);
      const { line, point } = (measured.length > 0 ? measured : points).reduce((a, b) => (distance(b) < distance(a) ? b : a));
      tooltip.show(event, line.name, [`${across.format(point[0])}: ${up.format(point[1])}`]);
    }

    return svg(
      "svg",
      { width, height, role: "img", "aria-label": label, ...tooltip.on(showNearest) },
      gridLines(yTicks, y, [left, right], up.format),
      xTicks.map((tick) => svg("text", { x: x(tick), y: bottom + 16, "text-anchor": "middle" }, across.format(tick))),
      svg("text", { x: (left + right) / 2, y: height - 3, "text-anchor": "middle" }, across.title),
      drawn.map((line) =>
        svg(
          "g",
          { style: `color: ${line.colour}` },
          !line.isScattered && svg("path", { class: line.dashed ? "line dashed" : "line", d: path(line) }),
          !line.isModel && dots(line),
        ),
      ),
    );
  }

  const caption = el("figcaption", { style: "margin-bottom: 6px" }, el("h3", {}, up.title), legend(drawn));
  return el("figure", {}, caption, plot({}, draw));
}
