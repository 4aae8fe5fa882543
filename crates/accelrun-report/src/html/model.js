// The report, and what follows from it for each test.

const report = JSON.parse(document.getElementById("report").textContent);
const several = report.runs.length > 1;

function grouped(items, key) {
  const groups = new Map();
  for (const item of items) {
    const name = key(item);
    if (!groups.has(name)) groups.set(name, []);
    groups.get(name).push(item);
  }
  return groups;
}

const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
const distinct = (items) => [...new Set(items)];

// Every shard collects a module that is skipped, and once is enough to show it.
const resultsOf = (test) => (test.collector ? [test] : [test, ...(test.other_runs ?? [])]);
const results = report.tests.flatMap(resultsOf);
// One id has several results after a merge of lanes, and where pytest gave two tests the same id.
const resultsById = grouped(results, (test) => test.id);

const outcomeOrder = Object.fromEntries(Object.keys(KINDS).map((kind, place) => [kind, place]));
const failuresFirst = (tests) => [...tests].sort((a, b) => outcomeOrder[a.outcome] - outcomeOrder[b.outcome]);

const runOf = (test) => report.runs[test.run ?? 0];
const shardName = ({ shard }) => (shard ? `shard ${shard.index}/${shard.count}` : "the run");
for (const alike of grouped(report.runs, (run) => `${shardName(run)} ${run.host}`).values()) {
  for (const run of alike) {
    const what = shardName(run) + (alike.length > 1 ? ` (no. ${report.runs.indexOf(run) + 1})` : "");
    run.name = `${what} on ${run.host}`;
    // A runner's name can be longer than a test's, and its end is what differs.
    run.shortName = run.host.length > 20 ? `${what} on ${run.host.slice(0, 9)}…${run.host.slice(-9)}` : run.name;
    run.deviceNames = new Map(run.pool.devices.map((device) => [device.id, `device ${device.selector}`]));
  }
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

function placeOf(test) {
  const devices = test.start === null ? "" : devicesName(runOf(test), test);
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

const isVerdict = (test, attempt) => attempt.start === test.start;
const isQuarantined = (test) => test.reason === "quarantined";
const firstError = (test) => test.log.find((attempt) => isFailure(attempt.outcome))?.error;

const isFlaky = (test) => Boolean(test.flaky);

function tagsOf(test) {
  return [
    test.ranks && plural(test.ranks, "rank"),
    test.attempts > 1 && plural(test.attempts, "attempt"),
    isFlaky(test) && "flaky",
    isQuarantined(test) && "quarantined",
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
