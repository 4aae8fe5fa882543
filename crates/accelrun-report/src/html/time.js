// Divides the devices' time among its uses, by the same rule as the terminal's summary (`TimeUse`):
// each moment of each device counts once, for the first entry of `USES` that applies.

const COSTLY_SECONDS = 0.1;
const USES = [
  { name: "tests", words: "in tests" },
  { name: "retries", words: "in retries" },
  { name: "starts", words: "in worker starts" },
  { name: "waiting", words: "waiting for other jobs" },
  { name: "idle", words: "idle" },
];
const USE = Object.fromEntries(USES.map(({ name }, index) => [name, index]));

// The seconds of each use on one device.
function addUp(bars, seconds) {
  bars.sort((a, b) => a.from - b.from);
  const coveredUpTo = (use) => {
    let [total, until] = [0, 0];
    for (const bar of bars) {
      const to = Math.min(bar.to, seconds);
      if (bar.use > use || to <= until) continue;
      total += Math.max(0, to - Math.max(bar.from, until));
      until = to;
    }
    return total;
  };
  const covered = USES.map((_, use) => (use === USE.idle ? seconds : coveredUpTo(use)));
  return covered.map((total, use) => Math.max(0, total - (covered[use - 1] ?? 0)));
}

const average = (timed) => USES.map((_, use) => sum(timed, (row) => row.time[use]) / timed.length);

// The time in shared fixtures, and the one that cost most in repeated set-ups.
function describeFixtures(runs) {
  const byName = new Map();
  for (const { id, setups, seconds } of runs.flatMap((run) => run.fixtures ?? [])) {
    const known = byName.get(id) ?? { id, setups: 0, seconds: 0 };
    byName.set(id, { id, setups: known.setups + setups, seconds: known.seconds + seconds });
  }
  const fixtures = [...byName.values()];
  const total = sum(fixtures, (fixture) => fixture.seconds);
  if (total < COSTLY_SECONDS) return "";
  const repeated = ({ setups, seconds }) => seconds - seconds / Math.max(1, setups);
  const worst = fixtures.reduce((max, fixture) => (repeated(fixture) > repeated(max) ? fixture : max));
  const repeats = ` ${worst.id} was set up ${worst.setups} times, and the repeats took ${tenths(repeated(worst))}.`;
  return `Shared fixtures took ${tenths(total)} in all workers together.${repeated(worst) < COSTLY_SECONDS ? "" : repeats}`;
}
