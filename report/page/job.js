// Puts a job's page together, below the verdict.

fill(document.querySelector("main"), {}, [
  profileSection(),
  timelineSection(),
  pipelineSection(),
  linksSection(),
  operationsSection(),
  ranksSection(),
]);

for (const card of document.querySelectorAll("[data-finding]")) {
  const segment = segments.find((it) => it.finding === card.dataset.finding);
  if (!segment || !data.timeline) continue;
  const onclick = () => {
    selection.choose(segment);
    document.querySelector("#timeline").scrollIntoView();
    document.querySelector("#segments input:checked").focus({ preventScroll: true });
  };
  card.querySelector(".finding-head").append(el("button", { onclick }, "Show over time"));
}
