// The search box, and the list of tests that it filters.

const MATCHES_AT_FIRST = 20;
const allTests = failuresFirst(results);
// The query whose matches the page shows now.
let searched = null;

function search() {
  searched = byId("search").value;
  const terms = termsOf(searched);
  const isOn = terms.length > 0;
  const found = isOn ? allTests.filter((test) => terms.every((fits) => fits(test))) : allTests;
  view.matches = isOn ? new Set(found) : null;
  byId("found").textContent = isOn ? `${number(found.length)} of ${number(results.length)}` : "";
  byId("tests-title").textContent = isOn ? "Matching tests" : "All tests";
  if (openedFrom !== canvas) hideDetails();
  // The matches come right under the box, and the timeline right under them.
  document.body.classList.toggle("searching", isOn);
  byId(isOn ? "search-bar" : "lists").after(byId("tests").parentElement);
  fillSection("tests", [OUTCOME, TEST, REASON, WHERE, TIME], found, isOn ? MATCHES_AT_FIRST : MORE_ROWS);
  if (!isOn) return show(0, end);
  showTests(view.matches);
  if (byId("search").getBoundingClientRect().top > innerHeight / 2) byId("search").scrollIntoView();
}

function searchFor(words) {
  byId("search").value = words;
  search();
  writeAddress();
}

// Back undoes a search as a whole, and not letter by letter.
function onTyping({ target }) {
  if (!history.state?.isTyped || !target.value) addStep({ isTyped: target.value !== "" });
  searchFor(target.value);
}
