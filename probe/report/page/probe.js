// Puts the page together, and opens it at the worst run.

if (runs.length > 0) {
  const hasMap = runs.some(endsOf);
  document.getElementById("verdict").after(...[testsSection(), hasMap && pairsSection(), sweepsSection(), runsSection()].filter(Boolean));
  const worst = runs.find((run) => run.state !== "healthy" && run.state !== "unjudged") ?? runs.find((run) => run.nodes.length === 2) ?? runs[0];
  choice.pair = hasMap ? endsOf(runs.find(endsOf)) : undefined;
  choice.setRun(worst);
}
