// The commands that run a test again, and the one that started its run.

const isOnDisk = location.protocol === "file:";

// The page's own path, which the commands take as their report.
function pagePath() {
  if (isOnDisk) return decodedPath(location.pathname);
  const name = location.protocol.startsWith("http") ? location.pathname.split("/").at(-1) : "";
  return decodedPath(name).replace(/^-/, "./-") || "run.html";
}

function commandFor(verb, test) {
  const lane = test.isDeciding ? [] : ["--run", `${(test.run ?? 0) + 1}`];
  return shellLine(["accelrun", verb, ...lane, pagePath(), test.id]);
}

async function copy(code) {
  try {
    await navigator.clipboard.writeText(code.textContent);
    return true;
  } catch {
    // A page that came by plain HTTP has no `clipboard`.
    getSelection().selectAllChildren(code);
    return document.execCommand("copy");
  }
}

function commandBox(verb, test) {
  const code = element(`code.${verb}-command`, commandFor(verb, test));
  const copier = button("button", "Copy", async () => {
    copier.textContent = (await copy(code)) ? "Copied" : "Press Ctrl+C";
  });
  copier.setAttribute("aria-live", "polite");
  return element("div.command", code, copier);
}

function commandsFor(test) {
  if (!runOf(test).invocation || !test.place || test.reused) return [];
  const download = isOnDisk ? "" : " Download this page first, since the command reads it.";
  return [
    element("p", "Run it again as it ran there. Add ", element("code", "-- --pdb"), ` for the debugger.${download}`),
    commandBox("replay", test),
    ...(isFailure(test.outcome) || isFlaky(test) ? [element("p", "Find the cause of its failure:"), commandBox("explain", test)] : []),
  ];
}

function describeStart({ arguments: words, folder, root, python, commit }) {
  const facts = [`root folder ${root}`, folder !== root && `started in ${folder}`, `Python ${python}`, commit && `commit ${commit}`];
  return element("div.started", element("code", shellLine(["pytest", ...words])), element("p.soft", facts.filter(Boolean).join(" · ")));
}
