// The first screen: what failed, why, and where the time went.

function showHeading() {
  const outcomes = [...grouped(failuresFirst(report.tests), (test) => test.outcome)];
  const counts = outcomes.map(([outcome, tests]) =>
    element(isFailure(outcome) ? "span.alarm" : "span", `${number(tests.length)} ${outcome}`));
  if (report.problems) counts.unshift(element("span.alarm", "merge failed"));
  if (!outcomes.length) counts.push("no tests");
  byId("headline").append(...counts.flatMap((count, index) => (index ? [", ", count] : [count])));
  document.title = `accelrun: ${byId("headline").textContent}`;

  const pools = [...grouped(report.runs, (run) => poolName(run.pool))]
    .map(([pool, runs]) => (several ? `${plural(runs.length, "run")} on ${pool}` : pool));
  const reused = results.filter((test) => test.reused).length;
  byId("setting").textContent = [
    date(report.runs.reduce((first, run) => Math.min(first, run.began), Infinity)),
    !several && (report.runs[0].shard ? report.runs[0].name : report.runs[0].host),
    pools.join(", "),
    `${plural(sum(report.runs, (run) => run.workers.length), "worker")} started`,
    several ? `the longest run took ${clock(end)}` : clock(end),
    reused > 0 && `${plural(reused, "result")} reused from ${EARLIER_TRY}`,
  ].filter(Boolean).join(" · ");
}

const notice = (style, text) => element(`p.${style}`, text);

function showNotices() {
  const inRun = (run) => (several ? ` in ${run.name}` : "");
  const isInHeadline = (text) => /^\d+ tests? failed$/.test(text);
  const problems = report.problems?.filter((text) => !isInHeadline(text)).map((text) => `The merge failed: ${text}`)
    ?? report.runs.flatMap((run) => run.errors.map((text) => `The run failed: ${text}`));
  const withdrawals = report.runs.flatMap((run) => run.pool.devices.filter((device) => device.details?.withdrawn)
    .map((device) => `Device ${device.selector} (${device.id})${inRun(run)} was withdrawn: ${device.details.withdrawn}`));
  const remarks = [
    !report.complete && "This report is incomplete.",
    report.runs.some((run) => run.pool.simulated) && "The pool is simulated: this proves nothing about hardware.",
  ].filter(Boolean).join(" ");
  const warnings = report.runs.flatMap((run) => run.warnings.map((text) => `Warning${inRun(run)}: ${text}`));
  const all = [
    ...problems.map((text) => notice("problem", text)),
    ...[...withdrawals, remarks, ...warnings].filter(Boolean).map((text) => notice("remark", text)),
  ];
  // Further notices hide behind a button, so that the failures stay on the first screen.
  const shown = all.length > 5 ? 4 : all.length;
  byId("notices").append(...all.slice(0, shown));
  if (shown === all.length) return;
  const more = button("button.plain", `Show ${plural(all.length - shown, "more notice")}`, () => {
    more.remove();
    for (const one of all.slice(shown)) byId("notices").append(one);
    giveFocus(all[shown]);
  });
  const quiet = all.slice(shown).some((one) => one.textContent === remarks) ? remarks : "";
  byId("notices").append(more, " ", element("span.soft", quiet));
}

function showFailures() {
  const endedBadly = ({ outcome }) => isFailure(outcome) || outcome === "unfinished";
  // A test has a row for each lane in which it failed, and these stay together.
  const rowsFor = (tests) => tests.flatMap(resultsOf).filter(endedBadly);
  const failures = failuresFirst(report.tests.filter(endedBadly));
  const skipped = neverRan();
  const atFirst = rowsFor(failures.slice(0, skipped.length ? 3 : 5)).length;
  fillSection("failures", [OUTCOME, TEST, REASON, WHERE], rowsFor(failures), Math.min(atFirst, 8));
  const reasons = (test) => distinct(resultsOf(test).map((result) => firstLine(result.reason))).join("; ");
  fillSection("never-ran", [OUTCOME, TEST, brief("Reason", reasons)], skipped, failures.length ? 2 : 5);
}

function showTime() {
  const time = average(rows.filter((row) => row.time));
  const whole = sum(time, (part) => part);
  byId("time").hidden = whole === 0;
  USES.forEach(({ name, words }, use) => {
    const share = (100 * time[use]) / whole;
    const piece = element(`span.${name}`);
    piece.style.width = `${share}%`;
    byId("time-bar").append(piece);
    byId("time-parts").append(element("li", element(`span.swatch.${name}`), element("strong", tenths(time[use])),
      ` ${words} `, element("span.soft", `${Math.round(share)}%`)));
  });
  byId("fixtures").textContent = describeFixtures(report.runs);
  // The longest run decides how long the whole job takes.
  const { advice } = report.runs.reduce((longest, run) => (run.seconds > longest.seconds ? run : longest));
  byId("advice").textContent = advice ? `To save the most time: ${advice}.` : "";
}
