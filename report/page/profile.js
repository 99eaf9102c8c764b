// The job's profile: what it was, how large, and where its time went.

function profileSection() {
  const job = data.job ?? {};
  const fact = (name, value, detail) =>
    value != null && el("div", {}, el("dt", {}, name), el("dd", {}, value, detail && el("small", {}, detail)));
  const known = (value, spell) => (value == null ? null : spell(value));
  const seconds = data.job && (Date.parse(job.until) - Date.parse(job.since)) / 1000;
  const facts = el(
    "dl",
    { class: "facts" },
    fact("Duration", known(seconds, format.seconds), data.job && `from ${format.utc(Date.parse(job.since))}`),
    fact("Outcome", outcomeOf(job), job.isRunning && `as of ${format.utc(Date.parse(job.until))}`),
    fact("Nodes", format.number(data.nodes)),
    fact("Ranks", format.number(data.ranks)),
    fact("GPUs", known(job.gpus, format.number), job.gpuModel),
    fact("CPUs", known(job.cpus, format.number)),
    fact("NCCL", job.ncclVersion),
    fact("Pipeline", data.pipeline?.stages.length ? `${data.pipeline.stages.length} stages` : null),
    fact("Training step", known(job.stepSeconds, format.seconds), "median"),
    fact("Paused", known(job.pausedSeconds || null, format.seconds)),
  );
  const ids = data.job && [{ name: "Job", value: job.name }, ...job.ids];
  const groups = !data.pipeline?.stages.length && parallelGroups();
  return section("profile", "Job profile", facts, sharesOfTime(job), groups, ids && el("div", { class: "ids" }, ids.map(copyable)));
}

function outcomeOf({ isRunning, signal, exitStatus }) {
  const signals = { 1: "SIGHUP", 2: "SIGINT", 3: "SIGQUIT", 6: "SIGABRT", 7: "SIGBUS", 9: "SIGKILL", 11: "SIGSEGV", 15: "SIGTERM" };
  if (isRunning) return "Running";
  if (signal != null) return `Killed by ${signals[signal] ?? `signal ${signal}`}`;
  if (exitStatus != null) return exitStatus === 0 ? "Succeeded" : `Exit status ${exitStatus}`;
  return null;
}

function sharesOfTime({ communicatingShare: communicating, waitingShare: waiting }) {
  if (communicating == null || waiting == null) return null;
  const parts = [
    { name: "communicating", share: communicating, colour: colour(0) },
    { name: "waiting in NCCL", share: waiting, colour: colour(1) },
    { name: "outside NCCL", share: Math.max(0, 1 - communicating - waiting), colour: "var(--idle)" },
  ];
  const named = (part) => el("span", {}, swatch(part.colour), el("strong", {}, format.share(part.share)), ` ${part.name}`);
  return el(
    "div",
    { class: "shares" },
    el("div", { class: "heading" }, el("h3", {}, "Where the ranks' time went, after start-up"), parts.map(named)),
    bar(parts),
    data.pipeline?.stages.length > 1 && aside("A pipeline's stages wait for each other by design, so waiting alone is no fault."),
  );
}

/** Shares of a whole, side by side. The figures stand beside it, so it is only an ornament. */
function bar(parts) {
  const piece = (part) => el("span", { style: `width: ${100 * part.share}%; background: ${part.colour}` });
  return el("div", { class: "bar", "aria-hidden": "true" }, parts.map(piece));
}

function copyable({ name, value }) {
  const text = el("code", {}, value);
  async function copy({ currentTarget: button }) {
    // A page that came over plain HTTP has no clipboard of its own, but can copy what is selected.
    getSelection().selectAllChildren(text);
    const isCopied = await (navigator.clipboard?.writeText(value).then(() => true, () => false) ?? false);
    button.textContent = isCopied || document.execCommand("copy") ? "Copied" : "Selected";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  }
  const button = el("button", { "aria-label": `Copy ${name}`, onclick: copy }, "Copy");
  return el("div", {}, el("span", { class: "muted" }, name), text, button);
}
