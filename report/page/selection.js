// The one selected segment, and the filter, which the list and the charts share. Times are seconds from the start.

const startOfJob = Date.parse(data.timeline?.since);
const secondsAt = (time) => (Date.parse(time) - startOfJob) / 1000;
const lengthOfJob = Math.max(secondsAt(data.timeline?.until), 0.001);

/** The whole job comes first, and the rest by when they began. */
const segments = data.segments
  .map((segment, index) => ({ ...segment, suggestions: data.suggestions[index], from: secondsAt(segment.since), to: secondsAt(segment.until) }))
  .sort((a, b) => (b.kind === "whole") - (a.kind === "whole") || a.from - b.from);

const selection = {
  segment: segments[0],
  shown: segments,
  listeners: [],

  /** Calls the listener now, and after each change. */
  follow(listener) {
    selection.listeners.push(listener);
    listener();
  },

  choose(segment) {
    if (!selection.shown.includes(segment)) selection.shown = segments;
    selection.segment = segment;
    selection.listeners.forEach((listener) => listener());
  },

  /** The whole job always stays. */
  filter(isWanted) {
    selection.shown = segments.filter((segment) => segment.kind === "whole" || isWanted(segment));
    selection.choose(selection.shown.includes(selection.segment) ? selection.segment : segments[0]);
  },

  /** The shortest segment there. Asked again, the next that lies there too, and at last the whole job. */
  chooseAt(time, reach) {
    const there = selection.shown.filter(({ from, to }) => from - reach <= time && time <= to + reach);
    there.sort((a, b) => (a.kind === "whole") - (b.kind === "whole") || a.to - a.from - (b.to - b.from));
    const index = selection.segment.kind === "whole" ? -1 : there.indexOf(selection.segment);
    if (there.length > 0) selection.choose(there[(index + 1) % there.length]);
  },

  onKey(event) {
    const { shown, segment } = selection;
    const index = shown.indexOf(segment);
    const next = { ArrowRight: index + 1, ArrowLeft: index - 1, Home: 0, End: shown.length - 1 }[event.key];
    if (next === undefined || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    selection.choose(shown[next] ?? segment);
  },
};

addEventListener("keydown", ({ key }) => {
  if (key !== "Escape") return;
  tooltip.hide();
  if (segments.length > 0) selection.choose(segments[0]);
});

const SEGMENT_COLOURS = { steady: "--steady", pause: "--pause", named: "--c6", finding: "--bad", whole: "--accent" };
const segmentColour = (segment) => `var(${SEGMENT_COLOURS[segment.kind] ?? "--idle"})`;

const spanOf = ({ from, to }) => `${format.seconds(from)} to ${format.seconds(to)}`;
