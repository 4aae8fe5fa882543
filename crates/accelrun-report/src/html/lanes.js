// The lanes of a merge: which runs make one, what each run is called, and which shards are missing.

const TRAITS = [
  (run) => poolName(run.pool),
  (run) => distinct(run.pool.devices.map((device) => device.name)).join(" and "),
  (run) => (run.invocation ? `Python ${run.invocation.python}` : ""),
];

// Gives each run the traits that tell some runs apart, and no others.
function findTraits(runs) {
  const kinds = (more) => distinct(runs.map((run) => `${run.traits} ${more(run)}`)).length;
  for (const run of runs) run.traits = [];
  for (const trait of TRAITS) {
    if (kinds(trait) === kinds(() => "")) continue;
    for (const run of runs.filter(trait)) run.traits.push(trait(run));
  }
}

// Groups sibling shards into lanes, each of which maps shard numbers to runs. As in the merge,
// shards are siblings if they have the same vendor, count and split. They make as many lanes as
// their most frequent shard number occurs.
function lanesOf(siblings) {
  const byIndex = [...grouped(siblings, (run) => run.shard.index).values()].sort((a, b) => b.length - a.length);
  const lanes = byIndex[0].map((first) => ({ first, shards: new Map() }));
  const isAlike = (lane, run) => `${lane.first.traits}` === `${run.traits}`;
  for (const fits of [isAlike, () => true]) {
    for (const run of siblings.filter((one) => !one.lane)) {
      run.lane = lanes.find((lane) => !lane.shards.has(run.shard.index) && fits(lane, run));
      run.lane?.shards.set(run.shard.index, run);
    }
  }
  return lanes;
}

const shardName = ({ index, count }) => `shard ${index}/${count}`;
const withTraits = (name, traits) => (traits.length ? `${name} (${traits.join(", ")})` : name);

function missingFrom({ first, shards }) {
  const { count } = first.shard;
  // A shard that ended before it had collected has no split, but it has a row of its own.
  const early = report.runs.filter(({ shard, pool }) =>
    shard && !shard.split && shard.count === count && pool.vendor === first.pool.vendor);
  const isThere = (index) => shards.has(index) || early.some((run) => run.shard.index === index);
  return Array.from({ length: count }, (_, i) => i + 1).filter((index) => !isThere(index))
    .map((index) => ({ index, beside: first, name: withTraits(shardName({ index, count }), first.traits) }));
}

// The arguments, such as a marker or the report's name, that tell a run from otherwise equal ones.
function ownArguments(run, alike) {
  const isCommon = (word) => alike.every((other) => other.invocation?.arguments.includes(word));
  return clipped((run.invocation?.arguments ?? []).filter((word) => !isCommon(word)).join(" "), 40);
}

function nameRuns(runs) {
  const name = (run, traits, what = run.shard ? shardName(run.shard) : "the lane") => {
    run.name = withTraits(`${what} on ${run.host}`, traits);
    // A runner's name can be longer than a test's.
    run.shortName = withTraits(`${what} on ${clipped(run.host, 20)}`, traits);
  };
  const sameNamed = () => [...grouped(runs, (run) => run.name).values()].filter((alike) => alike.length > 1);
  for (const run of runs) name(run, run.traits);
  for (const alike of sameNamed()) {
    for (const run of alike) name(run, [...run.traits, ownArguments(run, alike)].filter(Boolean));
  }
  for (const run of sameNamed().flat()) {
    name(run, run.traits, `${run.shard ? `${shardName(run.shard)}, ` : ""}run ${runs.indexOf(run) + 1}`);
  }
}

findTraits(report.runs);
nameRuns(report.runs);
const siblingsKey = ({ pool, shard }) => `${pool.vendor} ${shard.count} ${shard.split}`;
const shardedLanes = [...grouped(report.runs.filter((run) => run.shard?.split), siblingsKey).values()].flatMap(lanesOf);
const laneOf = (run) => run.lane ?? run;
// Only a merged report has `problems`. On a single shard's page, the other shards are not missing.
const missingShards = report.problems ? shardedLanes.flatMap(missingFrom) : [];
const several = report.runs.length + missingShards.length > 1;
