// Puts the page together, and opens it at the worst run.

if (runs.length > 0) {
  const hasMap = runs.some(endsOf);
  document.getElementById("verdict").after(...[testsSection(), hasMap && pairsSection(), sweepsSection(), runsSection()].filter(Boolean));
  const lowestPair = runs.find((run) => run.state === "healthy" && run.nodes.length === 2);
  const worst = runs.find((run) => run.state !== "healthy" && run.state !== "unjudged") ?? lowestPair ?? runs[0];
  choice.pair = hasMap ? endsOf(runs.find(endsOf)) : undefined;
  choice.setRun(worst);
}
