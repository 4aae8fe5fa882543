// Reads the embedded report, and strips terminal escape codes from its text.

// Also matches codes whose escape character was spelled out, by the summary or by pytest.
const TERMINAL_CODE = /\x1b(?:\[[0-?]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][0-9A-Z])?|(?:\\u\{1b\}|#x1B)\[[0-9;:]*[mK]/g;
// The keys whose values are not stripped, since commands and addresses are built from them.
const EXACT_KEYS = new Set(["id", "invocation"]);

function removeTerminalCodes(holder) {
  for (const key in holder) {
    const value = holder[key];
    if (EXACT_KEYS.has(key)) continue;
    if (typeof value === "object") removeTerminalCodes(value);
    else if (typeof value === "string") holder[key] = value.replace(TERMINAL_CODE, "");
  }
}

function readReport() {
  const text = byId("report").textContent;
  const read = JSON.parse(text);
  if (/\\u001b|u\{1b\}|#x1B/.test(text)) removeTerminalCodes(read);
  return read;
}

const report = readReport();

function grouped(items, key) {
  const groups = new Map();
  for (const item of items) {
    const name = key(item);
    if (!groups.has(name)) groups.set(name, []);
    groups.get(name).push(item);
  }
  return groups;
}

const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
const distinct = (items) => [...new Set(items)];
