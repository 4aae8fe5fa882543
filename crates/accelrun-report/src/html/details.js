// One test's details, which open under whatever was clicked.

const details = byId("details");
const detailsRow = element("tr.opened", element("td"));
let openedFrom = null;

function attemptsTable(test) {
  const marks = (attempt) => (isVerdict(test, attempt) ? [" ", element("span.tag", "verdict")] : []);
  return fillTable(element("table"), [
    ["Attempt", (attempt) => test.log.indexOf(attempt) + 1, "named"],
    ["Outcome", (attempt) => [outcomeLabel(attempt.outcome), ...marks(attempt)]],
    ["Where", (attempt) => devicesName(runOf(test), attempt), "place.short"],
    ["Time", (attempt) => clock(attempt.seconds)],
    ["Why it ran", (attempt) => explain(attempt.why), "long"],
    ["Error or reason", (attempt) => attempt.error ?? "", "long"],
  ], test.log, MORE_ROWS);
}

function remarksOn(test) {
  const reruns = test.attempts - test.log.length;
  return [
    test.attempts > 1 && isFlaky(test) && (isFailure(test.outcome)
      ? "It is flaky: it also passed, but nothing explains its failure, so that stands."
      : "It is flaky: it failed, and then passed on a declared retry."),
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

function fillDetails(test) {
  const facts = [
    test.start === null ? "never started" : clock(test.seconds), placeOf(test),
    test.ranks && plural(test.ranks, "rank"), test.peak_memory_mib !== null && `peak ${test.peak_memory_mib} MiB`,
  ];
  const onTimeline = () => {
    showTests(new Set([test]));
    scroller.scrollIntoView({ block: "center" });
  };
  const text = test.text ?? (isQuarantined(test) ? null : test.reason);
  details.replaceChildren(...[
    element("div.title", element("strong", ...breakable(test.id)), element("span",
      ...(test.log.length ? [button("button", "Show on the timeline", onTimeline), " "] : []),
      button("button", "Close", closeDetails))),
    element("p", outcomeLabel(test.outcome), ...facts.filter(Boolean).map((fact) => ` · ${fact}`)),
    ...remarksOn(test).map((remark) => element("p", remark)),
    ...otherResults(test),
    text && element("pre", text),
    test.log.length > 1 && attemptsTable(test),
  ].filter(Boolean));
}

// `from` is a link in a table, the timeline, or nothing.
function openDetails(test, from) {
  const before = from?.getBoundingClientRect().top;
  hideDetails();
  [view.chosen, openedFrom] = [test, from];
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
  const back = openedFrom;
  hideDetails();
  back?.focus();
  writeAddress();
}

// `under` gives what the details open under, if that is not the link itself.
function linkTo(test, label, under) {
  const link = Object.assign(element("a", ...label), { href: addressOf(test), test });
  link.onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    if (openedFrom === link) closeDetails();
    else openDetails(test, under ? under() : link);
  };
  return link;
}

// Columns that the tables of tests share.
const OUTCOME = ["Outcome", (test) => outcomeLabel(test.outcome)];
const TEST = ["Test", (test) => [
  linkTo(test, breakable(test.id)), ...tagsOf(test).flatMap((tag) => [" ", element("span.tag", tag)]),
], "long.name"];
const WHERE = ["Where", placeOf, "place"];
const TIME = ["Time", (test) => (test.start === null ? "" : clock(test.seconds))];
const brief = (heading, text) => [heading, (item) => element("div.brief", firstLine(text(item))), "long"];
const REASON = brief("Reason", (test) => test.reason);
