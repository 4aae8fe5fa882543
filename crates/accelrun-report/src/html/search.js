// The search, and the list of tests that it filters.

const allTests = failuresFirst(results);

function textOf(test) {
  const run = runOf(test);
  const ofAttempt = ({ devices, why, error }) =>
    `${devices.map((id) => `${deviceName(run, id)} ${id}`).join(" ")} ${why === "first" ? "" : why ?? ""} ${error ?? ""}`;
  const own = [test.id, test.outcome, test.reason, test.text, test.narrow_error, run.name, ...tagsOf(test)];
  return [...own, ...test.log.map(ofAttempt)].join("\n").toLowerCase();
}

// Every word must be there. "device 1" and "shard 1" are one word each, and do not find number 10.
function patternsOf(query) {
  const words = query.toLowerCase().match(/(?:device|shard|rank) \d+\S*|\S+/g) ?? [];
  const literal = (word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  return words.map((word) => new RegExp(literal(word) + (word.includes(" ") ? "(?!\\d)" : "")));
}

function search() {
  const patterns = patternsOf(byId("search").value);
  const fits = (test) => patterns.every((pattern) => pattern.test(test.words ??= textOf(test)));
  const found = patterns.length ? allTests.filter(fits) : allTests;
  view.matches = patterns.length ? new Set(found) : null;
  byId("found").textContent = patterns.length ? `${number(found.length)} of ${number(results.length)}` : "";
  byId("tests-title").textContent = patterns.length ? "Matching tests" : "All tests";
  // The matches come right under the timeline.
  byId("lists").hidden = patterns.length > 0;
  if (details.closest("#tests, #lists")) hideDetails();
  fillSection("tests", [OUTCOME, TEST, REASON, WHERE, TIME], found, MORE_ROWS);
  if (view.matches) showTests(view.matches);
  else show(0, end);
}

function searchFor(words) {
  byId("search").value = words;
  search();
  writeAddress();
}
