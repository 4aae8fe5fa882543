// The report, turned into rows of bars on one clock.

const report = JSON.parse(document.getElementById("report").textContent);
const byId = (id) => document.getElementById(id);
const plural = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
const clock = (s) => (s < 1 ? `${(s * 1e3).toFixed(s < 0.01 ? 1 : 0)} ms` : `${s.toFixed(1)} s`);

// Each kind has a sign or a pattern of its own, so that none is told by colour alone.
const KINDS = {
  failed: { sign: "✕", colour: "failed", hatch: "cross" },
  error: { sign: "!", colour: "failed", hatch: "cross" },
  unfinished: { sign: "?", colour: "unfinished", hatch: "upright" },
  passed: { sign: "✓", colour: "passed" },
  xpassed: { sign: "X", colour: "passed" },
  xfailed: { sign: "x", colour: "skipped", hatch: "slant" },
  skipped: { sign: "–", colour: "skipped", hatch: "slant" },
  "other attempt": { sign: "↻", colour: "rule", outline: true },
  "worker start": { sign: "▸", colour: "start", hatch: "dots" },
  "wait for another job": { sign: "…", colour: "wait", hatch: "level" },
};

// Every shard collects a module that is skipped, and once is enough to show it.
const results = report.tests.flatMap((test) => (test.collector ? [test] : [test, ...(test.other_runs ?? [])]));
const poolName = (pool) =>
  plural(pool.devices.length, `${pool.simulated ? "simulated " : ""}${pool.vendor} device`);
const runName = (run) =>
  `${run.shard ? `shard ${run.shard.index}/${run.shard.count} on ` : ""}${run.host}`;

// Bars that overlap, as shares of one device do, go on separate tracks of their row.
function layOut(row) {
  row.bars.sort((a, b) => a.from - b.from);
  row.tracks = [];
  row.busy = row.tests = 0;
  let busyUntil = -Infinity;
  for (const bar of row.bars) {
    const free = row.tracks.find((track) => track[track.length - 1].to <= bar.from + 1e-3);
    if (free) free.push(bar);
    else row.tracks.push([bar]);
    if (bar.test) {
      row.busy += Math.max(0, bar.to - Math.max(bar.from, busyUntil));
      busyUntil = Math.max(busyUntil, bar.to);
      row.tests += 1;
    }
  }
}

function buildRows() {
  const began = report.runs.reduce((first, run) => Math.min(first, run.began), Infinity);
  const ofRun = report.runs.map((run) => {
    const row = (name, device) => ({ name, device, run, bars: [] });
    const devices = new Map(run.pool.devices.map((d) => [d.id, row(`device ${d.selector}`, d)]));
    return { offset: run.began - began, devices, none: row("no device"), waits: row("waiting") };
  });
  const add = (rows, { devices, start, seconds }, facts) => {
    const bar = { from: rows.offset + start, to: rows.offset + start + seconds, ...facts };
    const own = devices ? devices.map((id) => rows.devices.get(id) ?? rows.none) : [rows.waits];
    for (const row of own.length ? own : [rows.none]) row.bars.push(bar);
  };
  report.runs.forEach((run, place) => {
    for (const { name, devices, start, ready } of run.workers) {
      const seconds = (ready ?? start) - start;
      add(ofRun[place], { devices, start, seconds }, { kind: "worker start", label: name });
    }
    for (const wait of run.waits) add(ofRun[place], wait, { kind: "wait for another job", label: "" });
  });
  for (const test of results) {
    const rows = ofRun[test.run ?? 0];
    const label = test.id.slice(test.id.indexOf("::") + 1).replace(/^:/, "");
    if (test.start !== null) add(rows, test, { kind: test.outcome, label, test });
    for (const attempt of test.other_attempts ?? []) {
      add(rows, attempt, { kind: "other attempt", label, test });
    }
  }
  const rows = ofRun
    .flatMap(({ devices, none, waits }) => [...devices.values(), none, waits])
    .filter((row) => row.device || row.bars.length);
  rows.forEach(layOut);
  const end = ofRun.reduce((last, { offset }, i) => Math.max(last, offset + report.runs[i].seconds), 0.001);
  return { rows, end };
}

const { rows, end } = buildRows();
