// One test's details, which open under whatever was clicked.

const details = byId("details");
const detailsRow = element("tr.opened", element("td"));
let openedFrom = null;

function attemptsTable(test) {
  const marks = (attempt) => (isVerdict(test, attempt) ? [" ", element("span.tag", "verdict")] : []);
  return fillTable(element("table"), [
    ["Attempt", (attempt) => test.log.indexOf(attempt) + 1, "named"],
    ["Outcome", (attempt) => [outcomeLabel(attempt.outcome), ...marks(attempt)]],
    ["Where", (attempt) => whereOf(test, attempt), "place.short"],
    ["Time", (attempt) => clock(attempt.seconds)],
    ["Why it ran", (attempt) => explain(attempt.why), "long"],
    ["Error or reason", (attempt) => attempt.error ?? "", "long"],
  ], test.log, MORE_ROWS);
}

function whyFlaky(test) {
  if (isFailure(test.outcome)) return "it also passed, but nothing explains its failure, so that stands.";
  const wasRetried = test.log.some(({ why }) => why === "retry");
  return `it failed, and then passed ${test.earlier_error && !wasRetried ? "in a later try of the job" : "on a declared retry"}.`;
}

function remarksOn(test) {
  const reruns = test.attempts - test.log.length;
  return [
    test.reused && "It did not run here. Its result and its times are reused from an earlier try of the job.",
    isFlaky(test) && `It is flaky: ${whyFlaky(test)}`,
    test.earlier_error && `In an earlier try of the job it failed with: ${test.earlier_error}`,
    isQuarantined(test) && "It is quarantined, so a failure of it does not fail the run.",
    test.narrow_error && `It gets all devices, since it once failed on fewer. That may be a real bug: ${test.narrow_error}`,
    reruns > 0 && `A plugin ran it ${plural(reruns, "more time")} inside its worker.`,
  ].filter(Boolean);
}

function otherResults(test) {
  const others = resultsById.get(test.id).filter((other) => other !== test);
  const line = (other) => element("p", "Also ", outcomeLabel(other.outcome), " ",
    linkTo(other, [`in ${runOf(other).name}`], () => openedFrom), other.reason ? `: ${firstLine(other.reason)}` : "");
  return others.slice(0, MORE_ROWS).map(line);
}

// Moves the focus too, so that the keys pan and zoom the timeline.
function showOnTimeline(test) {
  addStep();
  showTests(new Set([test]));
  giveFocus(canvas);
  scroller.scrollIntoView({ block: "center" });
}

function fillDetails(test) {
  const facts = [
    test.start === null ? "never started" : clock(test.seconds), placeOf(test),
    test.ranks && plural(test.ranks, "rank"), test.peak_memory_mib !== null && `peak ${test.peak_memory_mib} MiB`,
  ];
  const { invocation } = runOf(test);
  const text = test.text ?? (isQuarantined(test) ? null : test.reason);
  details.replaceChildren(...[
    element("div.title", element("strong", ...breakable(test.id)), element("span",
      ...(attemptsHere(test).length ? [button("button", "Show on the timeline", () => showOnTimeline(test)), " "] : []),
      button("button", "Close", closeDetails))),
    element("p", outcomeLabel(test.outcome), ...facts.filter(Boolean).map((fact) => ` · ${fact}`)),
    ...remarksOn(test).map((remark) => element("p", remark)),
    ...otherResults(test),
    text && element("pre", text),
    test.log.some(({ why }, index) => index > 0 || why !== "first") && attemptsTable(test),
    ...commandsFor(test),
    ...(invocation ? [element("p", "Its run was started with:"), describeStart(invocation)] : []),
  ].filter(Boolean));
}

// Opens a test's details under `from`, which is a link in a table, the timeline, or nothing.
function openDetails(test, from) {
  const before = from?.getBoundingClientRect().top;
  hideDetails();
  [view.chosen, openedFrom, test.lastOpenedFrom] = [test, from, from];
  const row = from?.closest("tr");
  if (row) {
    detailsRow.firstChild.colSpan = row.cells.length;
    detailsRow.firstChild.append(details);
    row.after(detailsRow);
  } else {
    byId(from ? "timeline-slot" : "top-slot").append(details);
  }
  fillDetails(test);
  details.hidden = false;
  from?.setAttribute("aria-expanded", "true");
  details.focus({ preventScroll: true });
  // Details that closed further up would pull the clicked row from under the pointer.
  if (from) scrollBy(0, from.getBoundingClientRect().top - before);
  const lacking = details.getBoundingClientRect().top + 120 - innerHeight;
  if (lacking > 0) scrollBy(0, lacking);
}

function chooseTest(test, from) {
  if (test !== view.chosen) addStep();
  openDetails(test, from);
  writeAddress();
}

function hideDetails() {
  details.hidden = true;
  byId("top-slot").append(details);
  detailsRow.remove();
  openedFrom?.removeAttribute("aria-expanded");
  [view.chosen, openedFrom] = [null, null];
  redraw();
}

function closeDetails() {
  if (!view.chosen) return;
  const back = openedFrom ?? byId("search");
  addStep();
  hideDetails();
  back.focus();
  writeAddress();
}

// A link that opens a test's details. `under` returns the element to open them under, if that is
// not the link itself.
function linkTo(test, label, under) {
  const link = Object.assign(element("a", ...label), { href: addressOf(test), test });
  link.onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    if (openedFrom === link) closeDetails();
    else chooseTest(test, under ? under() : link);
  };
  return link;
}
