// The tables of runs, devices, times, skips and variants.

const SKIPS_AT_FIRST = 3;

function showPlaces() {
  const headings = ["Tests", "Retries", "Worker starts", "Waiting", "Idle"];
  const uses = headings.map((heading, use) => [heading, ({ time }) => (time ? tenths(time[use]) : ""), "named"]);
  const ifThere = (content) => (run) => (run.pool ? content(run) : "");
  fillSection("runs", [
    ["Run", (run) => (run.pool ? run.name : [`${run.name} `, element("span.alarm", "is missing")]), "long"],
    ["Pool", ifThere((run) => poolName(run.pool)), "place"],
    ["Began", ifThere((run) => date(run.began)), "place"],
    ["Took", ifThere((run) => tenths(run.seconds)), "named"],
    ...uses,
  ], several ? [...missingShards, ...report.runs] : [], 8);
  const name = ({ name, run, device }) =>
    [several ? `${name} in ${run.shortName}` : name, ...tagged(device.details?.withdrawn ? ["withdrawn"] : [])];
  fillSection("devices", [
    ["Device", name, "long"],
    ["Model and id", ({ device }) => `${device.name}, ${device.id}`, "long"],
    ["Attempts", ({ bars }) => number(sum(bars, (bar) => (bar.test ? 1 : 0))), "named"],
    ...uses,
  ], rows.filter((row) => row.device), 8);
}

function showStarts() {
  fillSection("starts", [
    ...(several ? [["Run", (run) => run.shortName, "place"]] : []),
    ["Arguments and folders", (run) => describeStart(run.invocation), "long"],
  ], report.runs.filter((run) => run.invocation), 3);
}

function showLongest() {
  const ran = results.filter((test) => attemptsHere(test).length);
  for (const test of ran) test.allSeconds = sum(test.log, (attempt) => attempt.seconds);
  ran.sort((a, b) => b.allSeconds - a.allSeconds);
  const where = ["Where", (test) => placeOf(test, test.log), "place"];
  fillSection("longest", [OUTCOME, TEST, where, ["Time", (test) => clock(test.allSeconds)]], ran);
}

function linksTo(tests) {
  const list = element("div");
  const extend = (count) => {
    const added = tests.slice(list.children.length, list.children.length + count)
      .map((test) => element("div", linkTo(test, breakable(test.id))));
    list.append(...added);
    const left = tests.length - list.children.length;
    Object.assign(more, { hidden: left === 0, textContent: moreText(left) });
    return added;
  };
  const more = button("button.plain", "", () => giveFocus(extend(MORE_ROWS)[0].firstChild));
  extend(SKIPS_AT_FIRST);
  return [list, more];
}

function showSkips() {
  const skips = grouped(results.filter((test) => test.outcome === "skipped"), (test) => `${test.unmet} ${test.reason}`);
  const eachOnce = (tests) => [...grouped(tests, (test) => test.id).values()].map(([first]) => first);
  fillSection("skips", [
    ["Count", (tests) => number(tests.length), "named"],
    ["Cause", ([test]) => skipCause(test), "named"],
    ["Reason", ([test]) => firstLine(test.reason), "long"],
    ["Tests", linksTo, "long.tests"],
  ], [...skips.values()].map(eachOnce).sort((a, b) => b.length - a.length), 10);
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
