// The columns that the tables of tests share.

const tagged = (tags) => tags.flatMap((tag) => [" ", element("span.tag", tag)]);
const brief = (heading, text) => [heading, (item) => element("div.brief", firstLine(text(item))), "long"];

// An attempt's message, prefixed with where it ran, which may differ from where the verdict did.
function messageOf(test, attempt, text = attempt.error ?? attempt.outcome) {
  const where = whereOf(test, attempt);
  return `${test.reused ? "In" : attempt.devices.length ? "On" : "With"} ${where}: ${firstLine(text)}`;
}

function firstError(test) {
  const failed = test.log.find((attempt) => isFailure(attempt.outcome));
  if (failed) return messageOf(test, failed);
  return test.earlier_error && `In ${EARLIER_TRY}: ${firstLine(test.earlier_error)}`;
}

const OUTCOME = ["Outcome", (test) => outcomeLabel(test.outcome)];
const TEST = ["Test", (test) => [linkTo(test, breakable(test.id)), ...tagged(tagsOf(test))], "long.name"];
const WHERE = ["Where", (test) => placeOf(test), "place"];
const RUN_IF_SEVERAL = several ? [["Run", (test) => runOf(test).shortName, "place"]] : [];
const TIME = ["Time", (test) => (test.start === null ? "" : clock(test.seconds))];
const REASON = brief("Reason", (test) => test.reason ?? firstError(test));
