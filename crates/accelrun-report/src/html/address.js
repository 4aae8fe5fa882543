// The page's address, which holds the open test and the search: `#test=ID&result=2&search=WORDS`.
// Each change that the reader makes is a step of the browser's history.

const escaped = (text) => encodeURIComponent(text).replaceAll("%2F", "/").replaceAll("%3A", ":");

function addressOf(test, words = "") {
  const index = test ? resultsById.get(test.id).indexOf(test) : 0;
  const parts = [test && `test=${escaped(test.id)}`, index && `result=${index + 1}`, words && `search=${escaped(words)}`];
  return `#${parts.filter(Boolean).join("&")}`;
}

function readAddress() {
  const parts = new URLSearchParams(location.hash.slice(1));
  const id = parts.get("test");
  return { id, test: resultsById.get(id)?.[(parts.get("result") ?? 1) - 1], words: parts.get("search") ?? "" };
}

function writeAddress() {
  history.replaceState(history.state, "", addressOf(view.chosen, byId("search").value));
}

// Adds a browser history entry, so that Back returns to the current state. Call it before a change.
function addStep(state = null) {
  history.scrollRestoration = "auto";
  history.pushState(state, "");
}
