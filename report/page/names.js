// Labels for an axis, where names are too long to show whole.

/** Each name in at most about `most` characters, with the part kept that tells it from the others. */
function shortNames(names, most = 18) {
  const numbers = new Map([...new Set(names)].map((name, index) => [name, index + 1]));
  const distinct = numbers.size;
  const tellsApart = (labels) => new Set(labels).size === distinct;
  const fits = (labels) => labels.every((label) => label.length <= most);
  if (fits(names)) return names;

  // Numbers between dots are an address, and no domain.
  const hosts = names.map((name) => name.replace(/\.[a-z][\w.-]*/i, ""));
  const long = tellsApart(hosts) ? hosts : names;
  if (fits(long)) return long;

  const words = long.map((name) => name.split(/(?<=[-_.: ])/));
  const isShared = words[0].map((word, index) => words.every((other) => other[index] === word));
  const elided = words.map((own) => own.map((word, index) => (isShared[index] ? "…" : word)).join(""));
  const differing = distinct > 1 ? elided.map((name) => name.replace(/[-_.: ]?…+/g, "…")) : long;
  const clip = (head) => (name) => (name.length <= most ? name : `${name.slice(0, head)}…${name.slice(name.length + head + 1 - most)}`);
  for (let head = 0; head < most; head++) {
    const labels = differing.map(clip(head));
    if (tellsApart(labels)) return labels;
  }
  return differing.map(clip(0)).map((label, index) => `${label} #${numbers.get(names[index])}`);
}
