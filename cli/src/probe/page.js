// The table of figures, and for each chart the bandwidth and the time against the size.

const [headings, ...rows] = data.table;
const sizeAxis = { title: "Size of a message", format: format.bytes, log: true, base: 4 };

function against(chart, y, figure) {
  const lines = chart.curves.map(({ name, points }) => ({ name, points: points.map((point) => [point[0], figure(point)]) }));
  return curves({ label: `${y.title} by size`, x: sizeAxis, y, lines, height: 280 });
}

function drawChart(chart, index) {
  const style = "display: grid; gap: 18px; grid-template-columns: repeat(auto-fit, minmax(min(420px, 100%), 1fr))";
  const rate = against(chart, { title: chart.rateTitle, format: format.rate }, ([bytes, seconds]) => (bytes * 8) / seconds);
  const time = against(chart, { title: "Time", format: format.seconds, log: true }, ([, seconds]) => seconds);
  return section(`chart-${index}`, chart.title, el("div", { style }, rate, time));
}

if (rows.length > 0) {
  document.querySelector("main").append(section("figures", "Figures", table(headings, rows)), ...data.charts.map(drawChart));
}
