// The timeline's rows of bars. Each run counts from its own start, so that shards can be compared
// however far apart they began.

// Bars that overlap, as shares of one device do, go on separate tracks of their row.
function layOut(row) {
  row.bars.sort((a, b) => a.from - b.from);
  row.tracks = [];
  for (const bar of row.bars) {
    const free = row.tracks.find((track) => track.at(-1).to <= bar.from + 1e-3);
    if (free) free.push(bar);
    else row.tracks.push([bar]);
  }
}

function kindOf(test, attempt) {
  if (isVerdict(test, attempt)) return test.outcome;
  return isFailure(attempt.outcome) && !isFailure(test.outcome) ? "failed, but set aside" : attempt.outcome;
}

const titleRow = (name) => ({ name, bars: [], tracks: [], isTitle: true });

// One row for all of a lane's missing shards, since a lane can lack thousands.
function missingRow([beside, shards]) {
  const numbers = shards.map(({ index }) => `${index}/${beside.shard.count}`).join(", ");
  return { ...titleRow(withTraits(`Missing: shard ${numbers}`, beside.traits)), isMissing: true };
}

function rowsOf(run, tests) {
  const row = (name, device) => ({ name, device, run, bars: [] });
  const ofDevices = new Map([...run.devices].map(([id, device]) => [id, row(deviceName(run, id), device)]));
  const [none, waits] = [row("no device"), row("waiting")];
  const add = (devices, bar) => {
    if (!devices.length) none.bars.push(bar);
    for (const id of devices) (ofDevices.get(id) ?? none).bars.push(bar);
  };
  for (const worker of run.workers) {
    const { name, start, ready } = worker;
    add(usedDevices(run, worker), { from: start, to: ready ?? run.seconds, kind: "worker start", use: USE.starts, name });
  }
  for (const { start, seconds } of run.waits) {
    waits.bars.push({ from: start, to: start + seconds, kind: "wait for another job", use: USE.waiting, name: "" });
  }
  for (const test of tests) {
    for (const attempt of attemptsHere(test)) {
      const [from, use] = [attempt.start, attempt.why === "first" ? USE.tests : USE.retries];
      add(usedDevices(run, attempt), { from, to: from + attempt.seconds, kind: kindOf(test, attempt), use, test, attempt });
    }
  }
  const all = [...ofDevices.values(), none, waits];
  all.forEach(layOut);
  // A run without devices counts its time on the "no device" row.
  for (const timed of ofDevices.size ? ofDevices.values() : [none]) {
    timed.time = addUp(timed.bars.concat(waits.bars), run.seconds);
  }
  run.time = average(all.filter((one) => one.time));
  const pool = poolName(run.pool);
  const title = several ? [titleRow(run.name.includes(pool) ? run.name : `${run.name} · ${pool}`)] : [];
  return [...title, ...all.filter((one) => one.device || one.time || one.bars.length)];
}

const testsByRun = grouped(results, runOf);
const rows = [
  ...[...grouped(missingShards, (shard) => shard.beside)].map(missingRow),
  ...report.runs.flatMap((run) => rowsOf(run, testsByRun.get(run) ?? [])),
];
const end = report.runs.reduce((longest, run) => Math.max(longest, run.seconds), 0.001);
