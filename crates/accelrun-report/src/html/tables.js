// The heading, the tables and the search. Text enters the page through `append` and `textContent` only.

const MOST_ROWS = 200;

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

// A heading that ends with "*" is of a column that may wrap.
function fillTable(id, headings, items, cells, most = MOST_ROWS) {
  const cell = (content, column) => {
    const made = element("td", content);
    made.className = headings[column].endsWith("*") ? "long" : "";
    return made;
  };
  const lines = items.slice(0, most).map((item) => element("tr", ...cells(item).map(cell)));
  if (items.length > most) {
    const rest = element("td", `and ${(items.length - most).toLocaleString("en")} more`);
    rest.colSpan = headings.length;
    lines.push(element("tr", rest));
  }
  const head = element("tr", ...headings.map((text) => element("th", text.replace("*", ""))));
  byId(id).replaceChildren(element("thead", head), element("tbody", ...lines));
  byId(id).parentElement.hidden = items.length === 0;
}

function grouped(items, key) {
  const groups = new Map();
  for (const item of items) {
    const name = key(item);
    if (!groups.has(name)) groups.set(name, []);
    groups.get(name).push(item);
  }
  return [...groups.values()];
}

const runOf = (test) => report.runs[test.run ?? 0];
const signed = (outcome) => `${KINDS[outcome].sign} ${outcome}`;
const firstLine = (text) => (text ?? "").split("\n", 1)[0].slice(0, 300);
const rank = Object.fromEntries(Object.keys(KINDS).map((kind, place) => [kind, place]));
const failuresFirst = [...results].sort((a, b) => rank[a.outcome] - rank[b.outcome]);

function choose(test) {
  view.chosen = test;
  byId("details").hidden = !test;
  redraw();
  if (!test) return;
  const where = ({ devices }) => devices.join(", ") || "no device";
  const facts = [signed(test.outcome), clock(test.seconds), where(test), runName(runOf(test))];
  if (test.peak_memory_mib !== null) facts.push(`peak ${test.peak_memory_mib} MiB`);
  const others = (test.other_attempts ?? []).map((attempt) =>
    element("p", `other attempt: ${signed(attempt.outcome)} · ${clock(attempt.seconds)} · ${where(attempt)}`));
  byId("details").replaceChildren(
    element("p", element("strong", test.id)),
    element("p", facts.join(" · ")),
    ...others,
    element("pre", test.text ?? test.reason ?? ""),
  );
}

function link(test) {
  const button = element("button", test.id);
  button.onclick = () => {
    choose(test);
    const row = rows.find((row) => row.bars.some((bar) => bar.test === test));
    const bar = row?.bars.findLast((bar) => bar.test === test);
    if (bar) {
      const span = Math.max(0.01, 8 * (bar.to - bar.from));
      show((bar.from + bar.to - span) / 2, span);
      scroller.scrollTop = row.top - AXIS;
    }
    byId("details").scrollIntoView({ block: "nearest" });
  };
  return button;
}

function search() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const fits = (test) => {
    test.words ??= `${test.id} ${test.outcome} ${test.reason ?? ""}`.toLowerCase();
    return words.every((word) => test.words.includes(word));
  };
  const found = words.length ? failuresFirst.filter(fits) : failuresFirst;
  view.matches = words.length ? new Set(found) : null;
  byId("found").textContent = words.length ? `${found.length} of ${results.length}` : "";
  const headings = ["Outcome", "Test*", "Time", "Attempts", several ? "Run*" : "Devices*", "Reason*"];
  fillTable("tests", headings, found, (test) => [
    signed(test.outcome), link(test), clock(test.seconds), test.attempts,
    several ? runName(runOf(test)) : test.devices.join(", "), firstLine(test.reason),
  ]);
  redraw();
}

function heading() {
  const outcomes = grouped(report.tests, (test) => test.outcome).sort((a, b) => rank[a[0].outcome] - rank[b[0].outcome]);
  const counts = outcomes.map((tests) => `${tests.length.toLocaleString("en")} ${tests[0].outcome}`);
  byId("headline").textContent = counts.join(", ") || "no tests";
  document.title = `accelrun: ${byId("headline").textContent}`;
  const pools = grouped(report.runs, (run) => poolName(run.pool))
    .map((runs) => `${several ? `${plural(runs.length, "run")} on ` : ""}${poolName(runs[0].pool)}`);
  const workers = report.runs.reduce((sum, run) => sum + run.workers.length, 0);
  byId("setting").textContent = `${pools.join(", ")} · ${plural(workers, "worker")} started · ${clock(end)}`;
  const notices = [
    report.runs.some((run) => run.pool.simulated) && "The pool is simulated: this proves nothing about hardware.",
    !report.complete && "This report is incomplete.",
    ...report.runs.flatMap((run) => run.pool.devices.filter((device) => device.details?.withdrawn)
      .map((device) => `Device ${device.selector} (${device.id}) on ${run.host} was withdrawn: ${device.details.withdrawn}`)),
    ...(report.problems ?? report.runs.flatMap((run) => run.errors)),
    ...report.runs.flatMap((run) => run.warnings.map((text) => `Warning: ${text}`)),
  ];
  byId("notices").append(...notices.filter(Boolean).slice(0, MOST_ROWS).map((text) => element("p", text)));
}

function variantRows() {
  const tests = grouped(results.filter((test) => test.variant), (test) => test.variant);
  return tests.map((own) => {
    const name = own[0].variant;
    const entries = report.runs.flatMap((run) => run.variants.filter((variant) => variant.name === name));
    const number = (fits) => own.filter(fits).length;
    return [
      name + (entries.some((entry) => entry.probe) ? " (probe)" : ""),
      ...["passed", "failed", "skipped"].map((colour) => number((test) => !test.unmet && KINDS[test.outcome].colour === colour)),
      number((test) => test.unmet),
      [...new Set(entries.map((entry) => entry.evidence))].join("; "),
    ];
  });
}

heading();
fillTable("busy", ["Device*", "Busy", "Of its run", "Attempts"], rows.filter((row) => row.device), (row) => [
  `${several ? `${runName(row.run)}, ` : ""}${row.name} (${row.device.name})`,
  clock(row.busy), `${Math.round((100 * row.busy) / (row.run.seconds || 1))}%`, row.tests,
]);
const longest = results.filter((test) => test.start !== null).sort((a, b) => b.seconds - a.seconds);
fillTable("longest", ["Test*", "Time", "Devices"], longest.slice(0, 8), (test) => [link(test), clock(test.seconds), test.devices.length]);
const skips = grouped(results.filter((test) => test.outcome === "skipped"), (test) => `${test.unmet} ${test.reason}`);
fillTable("skips", ["Tests", "Cause", "Reason*"], skips.sort((a, b) => b.length - a.length), (tests) => [
  tests.length, tests[0].unmet ? "hardware" : "the suite", firstLine(tests[0].reason),
], 30);
fillTable("variants", ["Variant", "Passed", "Failed", "Skipped", "No hardware", "Evidence*"], variantRows(), (cells) => cells);
byId("search").oninput = search;
search();
