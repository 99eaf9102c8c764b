// What all charts share: their size, scales, ticks, legend and tooltip.

const colour = (index) => `var(--c${index % 8})`;

/** What A4 and Letter leave between their margins, in pixels. */
const PRINTED_WIDTH = 680;

/** An element that holds the SVG that `draw(width)` gives, anew when its width changes or `redraw()` is called. */
function plot(attributes, draw) {
  const element = el("div", { ...attributes, class: `plot ${attributes.class ?? ""}` });
  let width = 0;
  function drawAt(pixels) {
    const chart = draw(pixels);
    element.replaceChildren(fill(chart, { viewBox: `0 0 ${pixels} ${chart.getAttribute("height")}` }, []));
  }
  element.redraw = () => width > 0 && drawAt(width);
  element.drawForPaper = () => drawAt(PRINTED_WIDTH);
  new ResizeObserver(([{ contentRect }]) => {
    if (Math.floor(contentRect.width) === width) return;
    width = Math.floor(contentRect.width);
    // Drawing changes the height, which an observer must not do by itself.
    requestAnimationFrame(element.redraw);
  }).observe(element);
  return element;
}

// No observer runs while a page is laid out for paper. Where that is narrower still, a chart shrinks by its viewBox.
addEventListener("beforeprint", () => document.querySelectorAll(".plot").forEach((it) => it.drawForPaper()));
addEventListener("afterprint", () => document.querySelectorAll(".plot").forEach((it) => it.redraw()));

/** Maps values to pixels. `invert` maps back. */
function scale([low, high], [from, to], isLog = false) {
  const [warp, unwarp] = isLog ? [Math.log, Math.exp] : [(value) => value, (value) => value];
  const perUnit = (to - from) / (warp(high) - warp(low) || 1);
  const map = (value) => Math.round((from + (warp(value) - warp(low)) * perUnit) * 10) / 10;
  map.invert = (pixel) => unwarp(warp(low) + (pixel - from) / perUnit);
  return map;
}

/** Round values from 0 until `high` is covered, in at most about `count` steps. */
function ticksUpTo(high, count, isBinary = false) {
  const least = (high || 1) / count;
  const base = isBinary ? 2 ** Math.floor(Math.log2(least)) : 10 ** Math.floor(Math.log10(least));
  const step = base * (isBinary ? [1, 1.5, 2] : [1, 1.5, 2, 2.5, 4, 5, 10]).find((it) => it * base >= least * 0.999);
  return Array.from({ length: Math.ceil((high || 1) / step - 0.001) + 1 }, (_, index) => index * step);
}

/** Powers of `base` that cover the range, at most about `count` of them. */
function powersAround([low, high], count, base) {
  const power = (value) => Math.log(value) / Math.log(base);
  const first = Math.floor(power(low) + 1e-9);
  const span = Math.max(1, Math.ceil(power(high) - 1e-9) - first);
  const stride = Math.ceil(span / Math.max(1, count - 1));
  return Array.from({ length: Math.ceil(span / stride) + 1 }, (_, index) => base ** (first + index * stride));
}

/** A line across the chart for each tick, with its label on the left. */
function gridLines(ticks, y, [left, right], spell) {
  return ticks.map((tick, index) => [
    svg("line", { class: index ? "grid" : "axis", x1: left, x2: right, y1: y(tick), y2: y(tick) }),
    svg("text", { x: left - 7, y: y(tick) + 4, "text-anchor": "end" }, tick === 0 ? "0" : spell(tick)),
  ]);
}

function swatch(paint) {
  return el("span", { class: "swatch", style: `color: ${paint}` });
}

function legend(entries) {
  return el("div", { class: "legend" }, entries.map((entry) => el("span", {}, swatch(entry.colour), entry.name)));
}

const tooltip = {
  element: document.body.appendChild(el("div", { id: "tooltip", hidden: true })),

  /** Listeners that call `show` where a mouse points or a finger taps. A tap's tooltip stays until the next tap. */
  on: (show) => ({
    onpointermove: show,
    onpointerdown: show,
    onpointerleave: (event) => event.pointerType === "mouse" && tooltip.hide(),
  }),

  /** `mark` is an element to show for as long as the tooltip is. */
  show({ clientX, clientY, target }, heading, lines, mark) {
    tooltip.hide();
    const { element } = tooltip;
    const chart = target.closest(".plot") ?? target;
    const top = chart.getBoundingClientRect().top;
    tooltip.hasDrifted = () => Math.abs(chart.getBoundingClientRect().top - top) > 2;
    tooltip.mark = mark && fill(mark, { visibility: "visible" }, []);
    element.replaceChildren(el("strong", {}, heading), ...lines.filter(Boolean).map((line) => el("div", {}, line)));
    element.hidden = false;
    const beside = (at, size, room) => (at + 14 + size > room ? Math.max(4, at - 14 - size) : at + 14);
    element.style.left = `${beside(clientX, element.offsetWidth, innerWidth - 20)}px`;
    element.style.top = `${beside(clientY, element.offsetHeight, innerHeight)}px`;
  },

  hide() {
    tooltip.element.hidden = true;
    tooltip.mark?.setAttribute("visibility", "hidden");
  },
};
addEventListener("pointerdown", tooltip.hide, { capture: true });
// The browser also scrolls to keep a chart in place, when a tap on it has changed what lies above.
addEventListener("scroll", () => tooltip.hasDrifted?.() && tooltip.hide(), { passive: true });
