// What follows from the report for each test.

const runOf = (test) => report.runs[test.run ?? 0];

function resultsOf(test) {
  const all = [test, ...(test.other_runs ?? [])];
  if (!test.collector) return all;
  // Every shard collects every module, and once for each lane is enough to show how that ended.
  return [...grouped(all, (result) => laneOf(runOf(result))).values()].map(([first]) => first);
}

for (const test of report.tests) test.isDeciding = true;
const results = report.tests.flatMap(resultsOf);
// One id has several results after a merge of lanes, and where pytest gave two tests the same id.
const resultsById = grouped(results, (test) => test.id);

const outcomeOrder = Object.fromEntries(Object.keys(KINDS).map((kind, place) => [kind, place]));
const failuresFirst = (tests) => [...tests].sort((a, b) => outcomeOrder[a.outcome] - outcomeOrder[b.outcome]);

for (const run of report.runs) {
  run.deviceNames = new Map(run.pool.devices.map((device) => [device.id, `device ${device.selector}`]));
}

const deviceName = (run, id) => run.deviceNames.get(id) ?? id;

// A rotated holder has several devices in view, and counts on its first.
const usedDevices = ({ devices, rotated }) => (rotated ? devices.slice(0, 1) : devices);

function devicesName(run, { devices: ids, rotated }) {
  if (rotated) return `${deviceName(run, ids[0])}, with ${ids.length} in view`;
  if (ids.length < 2) return ids.length ? deviceName(run, ids[0]) : "no device";
  if (ids.length === run.pool.devices.length) return `all ${ids.length} devices`;
  const selectors = ids.map((id) => deviceName(run, id).replace("device ", ""));
  return `devices ${selectors.sort((a, b) => a - b).join(", ")}`;
}

// An earlier try may have had another host, whose devices the report does not know.
const whereOf = (test, attempt) => (test.reused ? EARLIER_TRY : devicesName(runOf(test), attempt));

function placeOf(test, attempts = test.start === null ? [] : [test]) {
  const devices = distinct(attempts.map((attempt) => whereOf(test, attempt))).join("; then ");
  return [devices, several && runOf(test).shortName].filter(Boolean).join(" in ");
}

// In order. Only a test that ran more than once has a log, and none has in the first release's reports.
function attemptsOf(test) {
  if (test.attempt_log) return test.attempt_log;
  const { outcome, devices, rotated, start, seconds, reason } = test;
  const own = start === null ? [] : [{ outcome, devices, rotated, start, seconds, error: reason }];
  const all = own.concat(test.other_attempts ?? []).sort((a, b) => a.start - b.start);
  if (all.length) all[0].why = "first";
  return all;
}

for (const test of results) test.log = attemptsOf(test);

// The times of a reused result are not this run's.
const attemptsHere = (test) => (test.reused ? [] : test.log);
const isVerdict = (test, attempt) => attempt.start === test.start;
const isQuarantined = (test) => test.reason === "quarantined";
const skipCause = (test) => (test.unmet ? "hardware" : "the suite");
const isFlaky = (test) => Boolean(test.flaky);

function tagsOf(test) {
  return [
    test.ranks && plural(test.ranks, "rank"),
    test.attempts > 1 && plural(test.attempts, "attempt"),
    isFlaky(test) && "flaky",
    isQuarantined(test) && "quarantined",
    test.reused && "reused",
  ].filter(Boolean);
}

// The report has only their number, since the merge may have had another `allow-skips` than the runs.
// Where the runs' own does not give that number, all that every lane skipped are named.
function neverRan() {
  const counted = (report.problems ?? []).map((text) => /^(\d+) tests? ran in no lane/.exec(text)).find(Boolean);
  if (!counted) return [];
  const isProbe = (test) => runOf(test).variants.some(({ name, probe }) => probe && name === test.variant);
  const skipped = report.tests.filter((test) => test.outcome === "skipped" && !resultsOf(test).some(isProbe));
  const unlisted = skipped.filter((test) => !resultsOf(test).some((result) => result.allowed));
  return unlisted.length === Number(counted[1]) ? unlisted : skipped;
}
