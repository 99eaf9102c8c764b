// Figures as people read them. src/words.rs spells them alike.

const format = (() => {
  const threeFigures = (value) => Number(value.toPrecision(3));

  function scaled(value, factor, units) {
    let unit = 0;
    for (; threeFigures(value) >= 1000 && unit + 1 < units.length; unit++) value /= factor;
    return `${threeFigures(value)} ${units[unit]}`;
  }

  function seconds(value) {
    if (value === 0) return "0 s";
    if (threeFigures(value) < 100) return scaled(value * 1e9, 1000, ["ns", "µs", "ms", "s"]);
    const pairs = [[1, "s", 60, "min", 60], [60, "min", 60, "h", 24], [3600, "h", 24, "d", Infinity]];
    for (const [length, small, inLarge, large, tooMany] of pairs) {
      const count = Math.round(value / length);
      const [whole, rest] = [Math.floor(count / inLarge), count % inLarge];
      if (whole < tooMany) return rest ? `${whole} ${large} ${rest} ${small}` : `${whole} ${large}`;
    }
  }

  /** As in "0–3, 8". */
  function ranks(numbers) {
    const runs = [];
    for (const number of [...numbers].sort((a, b) => a - b)) {
      if (runs.at(-1)?.[1] === number - 1) runs.at(-1)[1] = number;
      else runs.push([number, number]);
    }
    return runs.map(([first, last]) => (first === last ? first : `${first}–${last}`)).join(", ");
  }

  return {
    seconds,
    ranks,
    rate: (bits) => scaled(bits, 1000, ["bit/s", "kbit/s", "Mbit/s", "Gbit/s", "Tbit/s"]),
    bandwidth: (bytes) => scaled(bytes, 1000, ["B/s", "kB/s", "MB/s", "GB/s", "TB/s"]),
    bytes: (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB"]),
    percent: (percent) => `${percent < 10 ? Number(percent.toFixed(1)) : Math.round(percent)}%`,
    share: (share) => `${Math.round(100 * share)}%`,
    cores: (cores) => `${format.number(threeFigures(cores))} ${cores === 1 ? "core" : "cores"}`,
    number: (number) => number.toLocaleString("en-US", { maximumFractionDigits: 2 }),
    count: (number, noun) => `${number.toLocaleString("en-US")} ${noun}${number === 1 ? "" : "s"}`,
    utc: (milliseconds) => `${new Date(milliseconds).toISOString().slice(0, 19).replace("T", " ")} UTC`,
  };
})();
