// Facts about each test that are derived from the report: its results, attempts, devices and tags.

const runOf = (test) => report.runs[test.run ?? 0];

function resultsOf(test) {
  const all = [test, ...(test.other_runs ?? [])];
  if (!test.collector) return all;
  // Every shard collects every module, so show a collection result only once for each lane.
  return [...grouped(all, (result) => laneOf(runOf(result))).values()].map(([first]) => first);
}

for (const test of report.tests) test.isDeciding = true;
const results = report.tests.flatMap(resultsOf);
// One id has several results after a merge of lanes, and where pytest gave two tests the same id.
const resultsById = grouped(results, (test) => test.id);

const outcomeOrder = Object.fromEntries(Object.keys(KINDS).map((kind, index) => [kind, index]));
const failuresFirst = (tests) => [...tests].sort((a, b) => outcomeOrder[a.outcome] - outcomeOrder[b.outcome]);

// Maps the device ids in a run's attempts to its devices on all hosts. Devices get a `host` only in
// a run over several hosts.
for (const run of report.runs) {
  const hosts = run.hosts?.length ? [{ ...run.hosts[0], pool: run.pool }, ...run.hosts.slice(1)] : [{ pool: run.pool }];
  run.devices = new Map(hosts.flatMap(({ name: host, pool }, index) =>
    pool.devices.map((device) => [index ? `${host}/${device.id}` : device.id, { ...device, host }])));
}

const onHost = (words, host) => (host ? `${words} on ${host}` : words);
const byHost = (run, ids) => [...grouped(ids, (id) => run.devices.get(id)?.host)];
const nameOnItsHost = (run, id) => (run.devices.has(id) ? `device ${run.devices.get(id).selector}` : id);
const deviceName = (run, id) => onHost(nameOnItsHost(run, id), run.devices.get(id)?.host);

// The devices that an attempt or worker counts against. A rotated one sees several, and uses its
// first.
const usedDevices = (run, { devices, rotated }) => (rotated ? byHost(run, devices).map(([, ids]) => ids[0]) : devices);

function devicesName(run, { devices, rotated }) {
  const names = byHost(run, devices).map(([host, ids]) => onHost(devicesOfOneHost(run, ids, rotated), host));
  return names.join(" and ") || "no device";
}

function devicesOfOneHost(run, ids, rotated) {
  if (rotated) return `${nameOnItsHost(run, ids[0])}, with ${ids.length} in view`;
  if (ids.length < 2) return nameOnItsHost(run, ids[0]);
  if (ids.length === run.pool.devices.length) return `all ${ids.length} devices`;
  const selectors = ids.map((id) => nameOnItsHost(run, id).replace("device ", ""));
  return `devices ${selectors.sort((a, b) => a - b).join(", ")}`;
}

// An earlier try may have had another host, whose devices the report does not know.
const whereOf = (test, attempt) => (test.reused ? EARLIER_TRY : devicesName(runOf(test), attempt));

function placeOf(test, attempts = test.start === null ? [] : [test]) {
  const devices = distinct(attempts.map((attempt) => whereOf(test, attempt))).join("; then ");
  return [devices, several && runOf(test).shortName].filter(Boolean).join(" in ");
}

// A test's attempts, in order. Only a test that ran more than once has `attempt_log`, and release
// 0.1 never wrote it.
function attemptsOf(test) {
  if (test.attempt_log) return test.attempt_log;
  const { outcome, devices, rotated, start, seconds, reason } = test;
  const own = start === null ? [] : [{ outcome, devices, rotated, start, seconds, error: reason }];
  const all = own.concat(test.other_attempts ?? []).sort((a, b) => a.start - b.start);
  if (all.length) all[0].why = "first";
  return all;
}

for (const test of results) test.log = attemptsOf(test);

// The attempts made in this run. A reused result has none.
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

// The tests that ran in no lane. The report has only their count, and the merge may have used
// another `allow-skips` than the runs. If the runs' setting does not give that count, this returns
// every test that all lanes skipped.
function neverRan() {
  const counted = (report.problems ?? []).map((text) => /^(\d+) tests? ran in no lane/.exec(text)).find(Boolean);
  if (!counted) return [];
  const isProbe = (test) => runOf(test).variants.some(({ name, probe }) => probe && name === test.variant);
  const skipped = report.tests.filter((test) => test.outcome === "skipped" && !resultsOf(test).some(isProbe));
  const unlisted = skipped.filter((test) => !resultsOf(test).some((result) => result.allowed));
  return unlisted.length === Number(counted[1]) ? unlisted : skipped;
}
