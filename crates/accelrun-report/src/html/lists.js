// The lists of tests that deserve a look, though they may have passed.

// Ignores attempts made for another test: one recheck can rerun dozens of passing tests, which
// would bury the rest.
const isOwn = ({ why }) => why !== "for-another-test";
const ownRetry = ({ log }) => log.find((attempt, index) => index > 0 && attempt.why !== "first" && isOwn(attempt));
const ranAgain = (test) => !test.reused && test.attempts > 1 && test.log.length > 0
  && (ownRetry(test) || test.attempts > test.log.length);

function firstEnding(test) {
  const first = test.log.find(isOwn);
  return messageOf(test, first && first !== ownRetry(test) ? first : test.log[0]);
}

// A quarantined failure counts as expected, so only its text may have the error.
function quarantinedError(test) {
  const [error, verdict] = [test.text?.match(/^E +(.*)/m)?.[1], test.log.find((attempt) => isVerdict(test, attempt))];
  return firstError(test) ?? (error && verdict ? messageOf(test, verdict, error) : error);
}

const LISTS = [
  { id: "flaky", words: "flaky", has: isFlaky, columns: [brief("First error", firstError), ...RUN_IF_SEVERAL] },
  { id: "quarantined", words: "quarantined", has: isQuarantined, columns: [brief("Error", quarantinedError), ...RUN_IF_SEVERAL] },
  { id: "again", words: "ran again", has: ranAgain, columns: [
    brief("First attempt", firstEnding),
    brief("Why it ran again", (test) => explain((ownRetry(test) ?? { why: "rerun" }).why)),
    ...RUN_IF_SEVERAL,
  ] },
  { id: "wide", words: "once failed on fewer devices", has: (test) => test.narrow_error, columns: [
    brief("That error, which may be a real bug", (test) => test.narrow_error), ...RUN_IF_SEVERAL,
  ] },
  { id: "gangs", words: "on several ranks", has: (test) => test.ranks > 1, columns: [REASON, TIME, WHERE] },
];

function showLists() {
  for (const { id, words, has, columns } of LISTS) {
    const tests = results.filter(has);
    if (!tests.length) continue;
    fillSection(id, [OUTCOME, TEST, ...columns], failuresFirst(tests));
    byId("jumps").append(button("button", `${number(distinct(tests.map((test) => test.id)).length)} ${words}`, () => {
      addStep();
      if (view.matches) searchFor("");
      jumpTo(id);
    }));
  }
}
