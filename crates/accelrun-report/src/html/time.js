// What the devices' time went to, by the rule of the terminal's summary (`TimeUse`): each moment
// of each device counts once, for the first of these uses that it had.

const USES = [
  { name: "tests", words: "in tests" },
  {
    name: "retries", words: "in retries",
    advice: "The largest loss is to retries. Declare what the retried tests need, or check fewer failures with --accel-recheck skips.",
  },
  {
    name: "starts", words: "in worker starts",
    advice: "The largest loss is to worker starts. Shorten imports and collection, and let workers be forked.",
  },
  {
    name: "waiting", words: "waiting for other jobs",
    advice: "The largest loss is to waiting. Run when the host is less busy.",
  },
  {
    name: "idle", words: "idle",
    advice: "The largest loss is to idle devices. Split the longest tests, or run more tests at once.",
  },
];
const USE = Object.fromEntries(USES.map(({ name }, place) => [name, place]));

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

// The largest use beside tests, if it is a second and a tenth of the run at least.
function largestLoss(time) {
  const most = Math.max(...time.slice(USE.retries));
  return most >= Math.max(1, sum(time, (part) => part) / 10) ? USES[time.lastIndexOf(most)] : undefined;
}
