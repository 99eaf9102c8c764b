// Charts over the job's time, which show the selection and change it when clicked.

const TIME_MARGINS = { left: 72, right: 8 };
const timeScale = (width) => scale([0, lengthOfJob], [TIME_MARGINS.left, width - TIME_MARGINS.right]);
const leftOf = (event) => event.clientX - event.currentTarget.getBoundingClientRect().x;

/** The pixels that a segment covers: enough to see and to click, however short it is. */
function extentOf({ from, to }, x) {
  const width = Math.max(3, x(to) - x(from));
  return { x: (x(from) + x(to) - width) / 2, width };
}

function timeLabels(x, y) {
  const steps = [1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200, 14400, 21600, 43200, 86400];
  const least = (70 * lengthOfJob) / (x(lengthOfJob) - x(0));
  const step = steps.find((it) => it >= least) ?? 86400 * Math.ceil(least / 86400);
  const ticks = Array.from({ length: Math.floor(lengthOfJob / step) + 1 }, (_, index) => index * step);
  const spell = (tick) => (tick === 60 ? "1 min" : format.seconds(tick));
  const anchor = (tick) => (x(lengthOfJob) - x(tick) < 20 ? "end" : "middle");
  return ticks.map((tick) => svg("text", { x: x(tick), y, "text-anchor": anchor(tick) }, spell(tick)));
}

/**
 * Each line is {name, colour, step, mean, extreme}. A sample is a level stroke at its mean, with a shade up or down
 * to its extreme. Nothing is drawn across a missing one. `level` is a value to draw a rule at, and what lies
 * above `most` is drawn at the top.
 */
function historyChart({ label, lines, format: spell, top, isBinary, level, most = Infinity, extremeName, height = 104 }) {
  const highest = lines.flatMap((line) => [line.mean, line.extreme ?? []].flat()).reduce((a, b) => Math.max(a, b), level ?? 0);
  const ticks = ticksUpTo(Math.max(top ?? 0, Math.min(highest, most)), height > 120 ? 4 : 2, isBinary);
  const [ceiling, floor] = [6, height - 20];
  const unbounded = scale([0, ticks.at(-1)], [floor, ceiling]);
  const y = (value) => Math.max(ceiling, unbounded(value));
  let highlight = () => {};

  function draw(width) {
    const x = timeScale(width);
    const [left, right] = [x(0), x(lengthOfJob)];
    const band = svg("rect", { class: "highlight", y: ceiling - 3, height: floor - ceiling + 3 });
    highlight = () => {
      const segment = selection.segment?.kind === "whole" ? undefined : selection.segment;
      fill(band, segment ? extentOf(segment, x) : { width: 0 }, []);
    };
    highlight();
    const cursor = svg("line", { class: "cursor", y1: ceiling, y2: floor, visibility: "hidden" });

    function showValues(event) {
      const time = x.invert(leftOf(event));
      if (time < 0 || time > lengthOfJob) return tooltip.hide();
      fill(cursor, { x1: x(time), x2: x(time) }, []);
      const value = ({ name, colour: paint, step, mean, extreme }) => {
        const [usual, far] = [mean, extreme].map((values) => values?.[Math.floor(time / step)]);
        const beyond = far != null && spell(far) !== spell(usual ?? far) && `, ${extremeName} ${spell(far)}`;
        return [swatch(paint), `${name}: `, usual == null ? "no data" : [spell(usual), beyond]];
      };
      tooltip.show(event, `${format.seconds(time)} · ${format.utc(startOfJob + 1000 * time)}`, lines.map(value), cursor);
    }
    const onclick = (event) => selection.chooseAt(x.invert(leftOf(event)), x.invert(left + 2));

    return svg(
      "svg",
      { width, height, role: "img", "aria-label": label, onclick, ...tooltip.on(showValues) },
      band,
      gridLines(ticks, y, [left, right], spell),
      timeLabels(x, height - 5),
      level && svg("line", { class: "level", x1: left, x2: right, y1: y(level), y2: y(level) }),
      lines.map((line) => strokesOf(line, x, y)),
      cursor,
    );
  }

  const chart = plot({ class: "history" }, draw);
  chart.showSelection = () => highlight();
  return chart;
}

function strokesOf({ colour: paint, step, mean, extreme }, x, y) {
  let [stroke, shade] = ["", ""];
  mean.forEach((value, index) => {
    if (value == null) return;
    const [left, right] = [index, index + 1].map((edge) => x(Math.min(edge * step, lengthOfJob)));
    stroke += mean[index - 1] == null ? `M${left} ${y(value)}H${right}` : `V${y(value)}H${right}`;
    const far = y(extreme?.[index] ?? value);
    if (far !== y(value)) shade += `M${left} ${y(value)}V${far}H${right}V${y(value)}Z`;
  });
  return svg("g", { style: `color: ${paint}` }, svg("path", { class: "shade", d: shade }), svg("path", { class: "line", d: stroke }));
}
