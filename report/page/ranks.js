// Where each rank ran, and how NCCL was set up.

function ranksSection() {
  const places = [...data.rankPlaces].sort((a, b) => a.rank - b.rank);
  if (places.length === 0) return null;
  const columns = [
    ["Rank", (it) => String(it.rank ?? "")],
    ["Node", (it) => it.node],
    ["Pod", (it) => it.pod],
    ["GPU", (it) => it.gpu],
    ["GPU's UUID", (it) => it.gpuUUID],
    ["NICs", (it) => it.nics?.join(", ")],
  ].filter(([, of]) => places.some(of));
  const rows = places.map((place) => columns.map(([, of]) => of(place) || "–"));
  return section(
    "ranks",
    "Ranks",
    table(columns.map(([heading]) => heading), rows),
    places.length < data.ranks && aside(`These are ${format.number(places.length)} of ${format.number(data.ranks)} ranks.`),
    data.settings.length > 0 && aside(`NCCL's settings: ${data.settings.join("; ")}.`),
  );
}
