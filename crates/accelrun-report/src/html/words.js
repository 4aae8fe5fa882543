// What the page calls things, and how it writes numbers.

const number = (n) => n.toLocaleString("en");
const plural = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
const tenths = (s) => `${s.toFixed(1)} s`;
const clock = (s) => (s < 1 ? `${(s * 1e3).toFixed(s < 0.01 ? 1 : 0)} ms` : tenths(s));
const date = (s) => new Date(s * 1e3).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "long" });
const firstLine = (text) => (text ?? "").trimStart().split("\n", 1)[0].slice(0, 300);
// Shortens text by cutting out its middle, since the end is often what differs.
const clipped = (text, max) => (text.length > max ? `${text.slice(0, max / 2 - 1)}…${text.slice(1 - max / 2)}` : text);
const EARLIER_TRY = "an earlier try";

// Each kind has a sign or a pattern of its own, so that none is told by colour alone.
const KINDS = {
  failed: { sign: "✕", colour: "failed", hatch: "cross" },
  error: { sign: "!", colour: "failed", hatch: "cross" },
  unfinished: { sign: "?", colour: "unfinished", hatch: "upright" },
  passed: { sign: "✓", colour: "passed" },
  xpassed: { sign: "X", colour: "passed" },
  xfailed: { sign: "x", colour: "skipped", hatch: "slant" },
  skipped: { sign: "–", colour: "skipped", hatch: "slant" },
  "failed, but set aside": { sign: "(✕)", colour: "aside" },
  "worker start": { sign: "▸", colour: "start", hatch: "dots" },
  "wait for another job": { sign: "…", colour: "wait", hatch: "level" },
};
const signed = (outcome) => `${KINDS[outcome].sign} ${outcome}`;
const isFailure = (outcome) => outcome === "failed" || outcome === "error";

const WHYS = new Map(Object.entries({
  "first": "Its first attempt.",
  "for-another-test": "It ran ahead of another test, or with its whole file. A pass there does not count.",
  "rerun": "A plugin asked for a rerun.",
  "retry": "It has declared retries, and this is one.",
  "more-devices": "To see whether it runs with every device in view.",
  "more-memory": "It seemed to lack device memory, so it got its devices to itself.",
  "whole-pool": "To see whether it passes on all the devices.",
  "as-at-first": "To see whether it fails again on as few devices as at first.",
  "fresh-worker": "To see whether it passes in a worker that has run nothing else.",
  "by-itself": "To see whether it fails with no test before it.",
  "whole-file": "Its file needs its order, so it ran whole.",
  "plain-order": "To see whether it passes after the tests that plain pytest runs before it.",
  "same-order": "To see whether it fails again after the same tests.",
  "as-before": "It failed in an earlier try of the job, so it ran behind the tests that it had followed there.",
  "other-device": "Its device was in doubt, so it ran on another.",
  "same-device": "To see whether it fails again on the device that is in doubt.",
  "alone": "It clashed with tests beside it, or the host ran out of memory, so it ran with no other worker.",
}));
// Release 0.1 recorded no reasons, and a later release may have new ones.
const explain = (why) => WHYS.get(why) ?? why ?? "The report does not say why.";

const poolName = (pool) =>
  plural(pool.devices.length, `${pool.simulated ? "simulated " : ""}${pool.vendor} device`);
