// The timeline. It paints only what is in view, and skips bars that add no pixel.

const canvas = byId("timeline");
const scroller = byId("rows");
const [AXIS, PAD, TITLE] = [22, 4, 22];
// How many pixels beside a highlighted bar a click still selects it.
const REACH = 3;
const view = { from: 0, to: end, left: 0, width: 0, height: 0, chosen: null, matches: null };
// The bars that the last frame painted, in order. Clicks are matched against these, since a short
// bar is painted wider than its time.
let painted = [];
let drawPending;

let extent = AXIS;
for (const row of rows) {
  const tracks = Math.max(1, row.tracks.length);
  row.pitch = Math.max(4, Math.min(24, Math.floor(120 / tracks)));
  row.top = extent;
  row.height = row.isTitle ? TITLE : tracks * row.pitch + 2 * PAD;
  extent += row.height;
}
byId("extent").style.height = `${extent}px`;

const scale = () => (view.width - view.left - 8) / (view.to - view.from);
const xOf = (time) => view.left + (time - view.from) * scale();
const timeOf = (x) => view.from + (x - view.left) / scale();

function firstEndingAfter(track, time) {
  let [low, high] = [0, track.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (track[middle].to < time) low = middle + 1;
    else high = middle;
  }
  return low;
}

function drawBars(pen, bars, y, height, isHighlighted) {
  const perSecond = scale();
  // Neighbours of one kind that are too thin to tell apart are painted as one strip.
  let strip = null;
  const flush = () => {
    if (!strip) return;
    pen.fillStyle = fills[strip.kind];
    pen.fillRect(strip.x, y, strip.right - strip.x, height);
    strip = null;
  };
  let covered = -Infinity;
  for (const bar of bars) {
    const x = Math.round(Math.max(view.left, view.left + (bar.from - view.from) * perSecond));
    const right = Math.round(Math.min(view.width, view.left + (bar.to - view.from) * perSecond));
    if (right <= covered) continue;
    covered = Math.max(right, x + (isHighlighted ? 4 : 1));
    painted.push({ bar, x, right: covered, y, height, isHighlighted });
    if (covered - x < 3) {
      if (strip?.kind !== bar.kind || strip.right < x) flush();
      strip ??= { kind: bar.kind, x };
      strip.right = covered;
      continue;
    }
    flush();
    const width = Math.max(isHighlighted ? 4 : 2, right - x - 1);
    paintBar(pen, bar, x, y, width, height);
    if (bar.test === view.chosen) frame(pen, "ink", x - 1, y - 1, width + 2, height + 2);
    if (isHighlighted && isFailure(bar.kind)) frame(pen, "alarm", x, y, width, height);
  }
  flush();
}

// A bar's drawing layer. Matches, failures and the open test are on top, so that short ones stay
// visible.
function layerOf(bar) {
  if (bar.test === view.chosen) return 3;
  if (view.matches && !view.matches.has(bar.test)) return 0;
  if (isFailure(bar.kind)) return 2;
  return view.matches || bar.kind === "failed, but set aside" ? 1 : 0;
}

function drawTrack(pen, track, y, height) {
  const layers = [[], [], [], []];
  for (let i = firstEndingAfter(track, view.from); i < track.length && track[i].from <= view.to; i++) {
    layers[layerOf(track[i])].push(track[i]);
  }
  layers.forEach((bars, layer) => {
    pen.globalAlpha = view.matches && !layer ? 0.2 : 1;
    drawBars(pen, bars, y, height, layer > 0);
  });
}

function drawAxis(pen) {
  pen.fillStyle = colours("paper");
  pen.fillRect(0, 0, view.width, AXIS);
  pen.fillStyle = colours("soft");
  const power = 10 ** Math.floor(Math.log10(64 / scale()));
  const step = [1, 2, 5, 10].map((n) => n * power).find((s) => s * scale() >= 64);
  const digits = Math.max(0, -Math.floor(Math.log10(step)));
  for (let n = Math.ceil(view.from / step); n * step <= view.to; n++) {
    pen.fillRect(xOf(n * step), 6, 1, AXIS - 6);
    if (xOf(n * step) < view.width - 44) pen.fillText(`${(n * step).toFixed(digits)} s`, xOf(n * step) + 4, 15);
  }
}

function drawRow(pen, row, index) {
  const top = row.top - scroller.scrollTop;
  if (top > view.height || top + row.height < 0) return;
  const withdrawn = row.device?.details?.withdrawn !== undefined;
  const isBand = several ? row.isTitle : index % 2 === 0;
  pen.fillStyle = colours(row.isMissing ? "problem" : withdrawn ? "notice" : isBand ? "band" : "paper");
  pen.fillRect(0, top, view.width, row.height);
  pen.fillStyle = colours("ink");
  const middle = top + row.height / 2;
  row.label ??= shortened(pen, row.name, (row.isTitle ? view.width : view.left) - 14);
  pen.fillText(row.label, 8, middle + (withdrawn ? -2 : 4));
  if (withdrawn) pen.fillText("withdrawn", 8, middle + 11, view.left - 14);
  row.tracks.forEach((track, n) => drawTrack(pen, track, top + PAD + n * row.pitch, row.pitch - 2));
}

function resize(pen, width, height, ratio) {
  Object.assign(canvas, { width: width * ratio, height: height * ratio });
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  pen.font = FONT;
  const names = distinct(rows.filter((row) => !row.isTitle).map((row) => row.name));
  const widest = names.reduce((max, name) => Math.max(max, pen.measureText(name).width), 62);
  Object.assign(view, { width, height, ratio, left: Math.ceil(Math.min(widest + 16, width / 4, 180)) });
  for (const row of rows) row.label = null;
}

function draw() {
  drawPending = false;
  const pen = canvas.getContext("2d");
  const [width, height, ratio] = [scroller.clientWidth, scroller.clientHeight, devicePixelRatio];
  if (width !== view.width || height !== view.height || ratio !== view.ratio) resize(pen, width, height, ratio);
  if (scale() <= 0) return;
  pen.setTransform(ratio, 0, 0, ratio, 0, 0);
  painted = [];
  rows.forEach((row, index) => drawRow(pen, row, index));
  drawAxis(pen);
  byId("window").textContent = `${clock(view.to - view.from)} in view`;
}

function redraw() {
  if (!drawPending) requestAnimationFrame(draw);
  drawPending = true;
}

function show(from, span) {
  span = Math.min(end, Math.max(0.001, span));
  view.from = Math.max(0, Math.min(from, end - span));
  view.to = view.from + span;
  redraw();
}

// Brings all attempts of a set of tests into view.
function showTests(tests) {
  const [first, last] = [...tests].flatMap(attemptsHere).reduce(
    ([from, to], { start, seconds }) => [Math.min(from, start), Math.max(to, start + seconds)], [Infinity, 0]);
  if (first === Infinity) return show(0, end);
  const span = Math.max(0.01, 1.5 * (last - first));
  show((first + last - span) / 2, span);
  const row = rows.find(({ bars }) => bars.some((bar) => tests.has(bar.test)));
  scroller.scrollTop = (row?.top ?? 0) - AXIS - (several ? TITLE : 0);
}

// The time to zoom around. During a search it is the nearest match, so that zooming does not end
// between two matches.
function zoomCentre() {
  const middle = (view.from + view.to) / 2;
  let nearest = view.matches?.size ? Infinity : middle;
  for (const test of view.matches ?? []) {
    for (const { start, seconds } of attemptsHere(test)) {
      if (Math.abs(start + seconds / 2 - middle) < Math.abs(nearest - middle)) nearest = start + seconds / 2;
    }
  }
  return nearest === Infinity ? middle : nearest;
}

function zoom(factor, around = zoomCentre()) {
  const span = view.to - view.from;
  const part = (around - view.from) / span;
  show(around - (part >= 0 && part <= 1 ? part : 0.5) * span * factor, span * factor);
}

function move(pixels) {
  show(view.from + pixels / scale(), view.to - view.from);
}

function barAt({ offsetX, offsetY }) {
  if (offsetY < AXIS) return undefined;
  const level = painted.filter(({ y, height }) => offsetY >= y - 1 && offsetY <= y + height);
  const within = (reach, spots) => spots.findLast(({ x, right }) => offsetX >= x - reach && offsetX < right + reach);
  const highlighted = level.filter((spot) => spot.isHighlighted);
  return (within(0, highlighted) ?? within(REACH, highlighted) ?? within(0, level) ?? within(REACH, level))?.bar;
}

function describe({ kind, test, name, attempt, use, from, to }) {
  const what = `${kind}: ${test?.id ?? name} (${clock(to - from)})`;
  return use === USE.retries ? `${what}. ${explain(attempt.why)}` : what;
}

function startTimeline(onClick) {
  let dragged = 0;
  canvas.onpointerdown = () => (dragged = 0);
  canvas.onpointermove = (event) => {
    if (event.buttons & 1) {
      dragged += Math.abs(event.movementX);
      return move(-event.movementX);
    }
    const bar = barAt(event);
    if (bar) byId("pointed").textContent = describe(bar);
  };
  canvas.onclick = (event) => dragged < 4 && onClick(barAt(event)?.test);
  canvas.addEventListener("wheel", (event) => {
    if (event.ctrlKey || event.metaKey) zoom(Math.exp(event.deltaY / 300), timeOf(event.offsetX));
    else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) move(event.deltaX);
    else return;
    event.preventDefault();
  }, { passive: false });
  canvas.onkeydown = ({ key }) => {
    const actions = { "+": () => zoom(0.5), "-": () => zoom(2), ArrowLeft: () => move(-80), ArrowRight: () => move(80) };
    actions[key]?.();
  };
  byId("zoom-in").onclick = () => zoom(0.5);
  byId("zoom-out").onclick = () => zoom(2);
  byId("zoom-all").onclick = () => show(0, end);
  scroller.onscroll = redraw;
  new ResizeObserver(redraw).observe(scroller);
  const takeTheme = () => {
    readTheme();
    byId("legend").replaceChildren(...legendKeys());
    redraw();
  };
  matchMedia("(prefers-color-scheme: dark)").onchange = takeTheme;
  takeTheme();
}
