// The tables under the timeline.

function showNotableTests() {
  const repeated = results.filter((test) => test.attempts > 1);
  // One failure's check can draw dozens of sound tests after it, which would bury the rest.
  const ownRetry = ({ log }) => log.find(({ why }) => why !== "first" && why !== "for-another-test");
  const again = repeated.filter((test) => ownRetry(test) || test.attempts > test.log.length);
  const firstEnding = ({ log: [first] }) => first?.error ?? first?.outcome;
  const cause = (test) => explain((ownRetry(test) ?? { why: "rerun" }).why);
  const lastError = (test) => firstError(test) ?? test.text?.match(/^E +(.*)/m)?.[1];
  const lists = [
    ["flaky", "flaky", repeated.filter(isFlaky), [brief("First error", firstError)]],
    ["quarantined", "quarantined", results.filter(isQuarantined), [brief("Error", lastError)]],
    ["again", "ran again", again, [brief("First attempt", firstEnding), brief("Why it ran again", cause)]],
    ["wide", "once failed on fewer devices", results.filter((test) => test.narrow_error),
      [brief("That error, which may be a real bug", (test) => test.narrow_error)]],
    ["gangs", "on several ranks", results.filter((test) => test.ranks > 1), [REASON, TIME]],
  ];
  for (const [id, words, tests, columns] of lists.filter((list) => list[2].length)) {
    fillSection(id, [OUTCOME, TEST, ...columns, WHERE], failuresFirst(tests));
    byId("jumps").append(button("button", `${number(distinct(tests.map((test) => test.id)).length)} ${words}`, () => {
      if (byId("lists").hidden) searchFor("");
      jumpTo(id);
    }));
  }
}

function showPlaces() {
  const headings = ["Tests", "Retries", "Worker starts", "Waiting", "Idle"];
  const uses = headings.map((heading, use) => [heading, ({ time }) => tenths(time[use]), "named"]);
  fillSection("runs", [
    ["Run", (run) => run.name, "long"],
    ["Pool", (run) => poolName(run.pool), "place"],
    ["Began", (run) => date(run.began), "place"],
    ["Took", (run) => tenths(run.seconds), "named"],
    ...uses,
  ], several ? report.runs : [], 8);
  const name = ({ name, run, device }) => [
    several ? `${name} in ${run.shortName}` : name, ...(device.details?.withdrawn ? [" ", element("span.tag", "withdrawn")] : []),
  ];
  fillSection("devices", [
    ["Device", name, "long"],
    ["Model and id", ({ device }) => `${device.name}, ${device.id}`, "long"],
    ["Attempts", ({ bars }) => number(sum(bars, (bar) => (bar.test ? 1 : 0))), "named"],
    ...uses,
  ], rows.filter((row) => row.device), 8);
}

function showLongest() {
  const ran = results.filter((test) => test.log.length);
  for (const test of ran) test.allSeconds = sum(test.log, (attempt) => attempt.seconds);
  ran.sort((a, b) => b.allSeconds - a.allSeconds);
  fillSection("longest", [OUTCOME, TEST, WHERE, ["Time", (test) => clock(test.allSeconds)]], ran);
}

function showSkips() {
  const skips = grouped(results.filter((test) => test.outcome === "skipped"), (test) => `${test.unmet} ${test.reason}`);
  fillSection("skips", [
    ["Tests", (tests) => number(tests.length), "named"],
    ["Cause", ([test]) => (test.unmet ? "hardware" : "the suite"), "named"],
    ["Reason", ([test]) => firstLine(test.reason), "long"],
  ], [...skips.values()].sort((a, b) => b.length - a.length), 10);
}

function showVariants() {
  const entries = ([{ variant }]) => report.runs.flatMap((run) => run.variants.filter(({ name }) => name === variant));
  const counted = (heading, fits) => [heading, (tests) => tests.filter(fits).length, "named"];
  const ending = (colour) => (test) => !test.unmet && KINDS[test.outcome].colour === colour;
  fillSection("variants", [
    ["Variant", (tests) => tests[0].variant + (entries(tests).some((entry) => entry.probe) ? " (probe)" : ""), "long"],
    counted("Passed", ending("passed")),
    counted("Failed", ending("failed")),
    counted("Skipped", ending("skipped")),
    counted("No hardware", (test) => test.unmet),
    ["Evidence", (tests) => distinct(entries(tests).map((entry) => entry.evidence)).join("; "), "long"],
  ], [...grouped(results.filter((test) => test.variant), (test) => test.variant).values()], 20);
}
