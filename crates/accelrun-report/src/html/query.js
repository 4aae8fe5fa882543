// What a search means: its terms, and the words of a test that they are looked for in.

// The searchable text of a test: all that the lists show, except its outcome, which is matched
// separately.
function wordsOf(test) {
  const run = runOf(test);
  const ofAttempt = (attempt) => [
    attempt.error, attempt.error ? messageOf(test, attempt) : whereOf(test, attempt),
    ...(test.reused ? [] : usedDevices(run, attempt).map((id) => `${deviceName(run, id)} ${id}`)),
    ...(attempt.why && attempt.why !== "first" ? [attempt.why, explain(attempt.why)] : []),
  ];
  return [
    test.id, test.reason, test.text, test.narrow_error, test.earlier_error, test.variant, ...tagsOf(test),
    placeOf(test), test.log.length > 1 && placeOf(test, test.log),
    several || run.shard ? run.name : run.host, test.outcome === "skipped" && skipCause(test),
    test.earlier_error && EARLIER_TRY, ...LISTS.filter(({ has }) => has(test)).map(({ words }) => words),
    ...test.log.flatMap(ofAttempt),
  ].filter(Boolean).join("\n").toLowerCase();
}

const OUTCOME_WORD = /^(?:x?failed|x?passed|error|skipped|unfinished)$/;
// The page's own phrases are one term each, with or without quotes.
const PHRASES = [
  /devices \d+(?:, ?\d+)+/, /all \d+ devices?/, /no device/, /with \d+ in view/,
  /(?:device|shard|rank|run) \d[^\s,]*/, /\d+ (?:rank|attempt)s?/,
].map((phrase) => phrase.source).join("|");
const TERM = new RegExp([
  /["“”„]([^"“”]*)(?:["“”],?(?= |$)|$)/.source,
  /['‘]([^'’]*)['’],?(?= |$)/.source,
  `(${PHRASES}),?(?= |$)`,
  /(?:[✕!?✓x–] (?=x?failed|x?passed|error|skipped|unfinished))?(\S+)/.source,
].join("|"), "g");

// The pattern for one term. In a phrase, numbers match whole, so "device 1" does not match device
// 10, nor "devices 2, 3" a longer list.
function patternOf(text) {
  const inOrder = (_, list) => `devices ${list.split(/, ?/).sort((a, b) => a - b).join(", ")}`;
  const isDeviceList = /^devices \d+(?:, ?\d+)+$/.test(text);
  const literal = (isDeviceList ? text.replace(/devices (.*)/, inOrder) : text).replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  if (!text.includes(" ")) return new RegExp(literal);
  const [before, after] = [/^\d/.test(text) ? "\\b" : "", isDeviceList ? "(?!\\d|, \\d)" : /\d$/.test(text) ? "(?!\\d)" : ""];
  return new RegExp(before + literal.replaceAll(" ", "\\s+") + after);
}

// Parses a query into terms. Each term is a function that says whether a test matches.
function termsOf(query) {
  const matches = query.toLowerCase().replace(/\s+/g, " ").matchAll(TERM);
  const terms = [...matches].map(([, double, single, phrase, word]) => ({ text: (double ?? single ?? phrase ?? word).trim(), word }));
  return terms.filter(({ text }) => text).map(({ text, word }, index, all) => {
    // A bare outcome means the tests that ended so, or else is part of a message, as in "CUDA error".
    const [before, after] = [all[index - 1]?.word, all[index + 1]?.word];
    const texts = word && OUTCOME_WORD.test(word) ? [before && `${before} ${word}`, after && `${word} ${after}`] : [text];
    const patterns = texts.filter(Boolean).map(patternOf);
    return (test) => test.outcome.startsWith(text) || patterns.some((pattern) => pattern.test(test.words ??= wordsOf(test)));
  });
}
