// The timeline. It paints only what is in view, and skips bars that add no pixel.

const canvas = byId("timeline");
const scroller = byId("rows");
const several = report.runs.length > 1;
const [AXIS, PAD, LEFT] = [22, 4, several ? 230 : 84];
const FONT = "12px system-ui, sans-serif";
const view = { from: 0, to: end, width: 0, height: 0, chosen: null };
let colours, fills, drawPending;

let extent = AXIS;
for (const row of rows) {
  const tracks = Math.max(1, row.tracks.length);
  row.pitch = Math.max(4, Math.min(24, Math.floor(120 / tracks)));
  row.top = extent;
  row.height = tracks * row.pitch + 2 * PAD;
  extent += row.height;
}
byId("extent").style.height = `${extent}px`;

function fillFor({ colour, hatch }) {
  if (!hatch) return colours(colour);
  const tile = Object.assign(document.createElement("canvas"), { width: 6, height: 6 });
  const pen = tile.getContext("2d");
  pen.fillStyle = colours(colour);
  pen.fillRect(0, 0, 6, 6);
  pen.strokeStyle = colours("ink");
  pen.globalAlpha = 0.3;
  const strokes = { cross: "M0 0L6 6M0 6L6 0", slant: "M0 6L6 0", upright: "M2.5 0V6", level: "M0 2.5H6", dots: "M2 2.5h1.5" };
  pen.stroke(new Path2D(strokes[hatch]));
  return pen.createPattern(tile, "repeat");
}

function frame(pen, colour, x, y, width, height) {
  pen.strokeStyle = colours(colour);
  pen.strokeRect(x + 0.5, y + 0.5, width - 1, height - 1);
}

function paintBar(pen, kind, label, x, y, width, height) {
  const { sign, outline } = KINDS[kind];
  pen.fillStyle = fills[kind];
  pen.fillRect(x, y, width, height);
  if (outline) frame(pen, "soft", x, y, width, height);
  if (width < 14 || height < 12) return;
  pen.fillStyle = colours("ink");
  const baseline = y + height / 2 + 4;
  if (width < 44) return pen.fillText(sign, x + 3, baseline);
  pen.save();
  pen.beginPath();
  pen.rect(x, y, width - 2, height);
  pen.clip();
  pen.fillText(`${sign} ${label.slice(0, 200)}`, x + 3, baseline);
  pen.restore();
}

function readTheme() {
  const style = getComputedStyle(document.documentElement);
  const known = {};
  colours = (name) => (known[name] ??= style.getPropertyValue(`--${name}`));
  fills = Object.fromEntries(Object.entries(KINDS).map(([name, kind]) => [name, fillFor(kind)]));
  const shown = new Set(rows.flatMap((row) => row.bars.map((bar) => bar.kind)));
  const keys = Object.keys(KINDS).filter((kind) => shown.has(kind)).map((kind) => {
    const sample = Object.assign(document.createElement("canvas"), { width: 68, height: 32 });
    const pen = sample.getContext("2d");
    pen.scale(2, 2);
    pen.font = FONT;
    paintBar(pen, kind, "", 0, 0, 34, 16);
    const key = document.createElement("span");
    key.append(sample, kind);
    return key;
  });
  byId("legend").replaceChildren(...keys);
  redraw();
}

const scale = () => (view.width - LEFT - 8) / (view.to - view.from);
const xOf = (time) => LEFT + (time - view.from) * scale();
const timeOf = (x) => view.from + (x - LEFT) / scale();

function firstEndingAfter(track, time) {
  let [low, high] = [0, track.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (track[middle].to < time) low = middle + 1;
    else high = middle;
  }
  return low;
}

function drawBars(pen, bars, y, height, marked) {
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
    const x = Math.round(Math.max(LEFT, LEFT + (bar.from - view.from) * perSecond));
    const right = Math.round(Math.min(view.width, LEFT + (bar.to - view.from) * perSecond));
    const chosen = bar.test === view.chosen;
    if (right <= covered && !chosen) continue;
    covered = Math.max(right, x + (marked ? 3 : 1));
    if (covered - x < 3) {
      if (strip?.kind !== bar.kind || strip.right < x) flush();
      strip ??= { kind: bar.kind, x };
      strip.right = covered;
      continue;
    }
    flush();
    const width = Math.max(marked ? 3 : 2, right - x - 1);
    paintBar(pen, bar.kind, bar.label, x, y, width, height);
    if (chosen || (marked && !view.matches)) frame(pen, "ink", x, y, width, height);
  }
  flush();
}

// Failures and matches come last and on top, so that a short one is not lost among its neighbours.
function drawTrack(pen, track, y, height) {
  const [plain, marked] = [[], []];
  for (let i = firstEndingAfter(track, view.from); i < track.length && track[i].from <= view.to; i++) {
    const bar = track[i];
    const stands = view.matches ? view.matches.has(bar.test) : bar.kind === "failed" || bar.kind === "error";
    (stands || bar.test === view.chosen ? marked : plain).push(bar);
  }
  pen.globalAlpha = view.matches ? 0.2 : 1;
  drawBars(pen, plain, y, height, false);
  pen.globalAlpha = 1;
  drawBars(pen, marked, y, height, true);
}

function drawAxis(pen) {
  pen.fillStyle = colours("paper");
  pen.fillRect(0, 0, view.width, AXIS);
  pen.fillStyle = colours("soft");
  const power = 10 ** Math.floor(Math.log10(90 / scale()));
  const step = [1, 2, 5, 10].map((n) => n * power).find((s) => s * scale() >= 90);
  const digits = Math.max(0, -Math.floor(Math.log10(step)));
  for (let n = Math.ceil(view.from / step); n * step <= view.to; n++) {
    pen.fillRect(xOf(n * step), 6, 1, AXIS - 6);
    if (xOf(n * step) < view.width - 44) pen.fillText(`${(n * step).toFixed(digits)} s`, xOf(n * step) + 4, 15);
  }
}

function draw() {
  drawPending = false;
  const [width, height, ratio] = [scroller.clientWidth, scroller.clientHeight, devicePixelRatio];
  if (width !== view.width || height !== view.height || ratio !== view.ratio) {
    Object.assign(view, { width, height, ratio });
    Object.assign(canvas, { width: width * ratio, height: height * ratio });
    Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  }
  if (scale() <= 0) return;
  const pen = canvas.getContext("2d");
  pen.setTransform(ratio, 0, 0, ratio, 0, 0);
  pen.font = FONT;
  rows.forEach((row, place) => {
    const top = row.top - scroller.scrollTop;
    if (top > height || top + row.height < 0) return;
    pen.fillStyle = colours(place % 2 ? "paper" : "band");
    pen.fillRect(0, top, width, row.height);
    pen.fillStyle = colours("ink");
    const name = several ? `${runName(row.run)}, ${row.name}` : row.name;
    pen.fillText(name, 8, top + row.height / 2 + 4, LEFT - 14);
    row.tracks.forEach((track, n) => drawTrack(pen, track, top + PAD + n * row.pitch, row.pitch - 2));
  });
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

function zoom(factor, around = (view.from + view.to) / 2) {
  show(around - (around - view.from) * factor, (view.to - view.from) * factor);
}

function move(pixels) {
  show(view.from + pixels / scale(), view.to - view.from);
}

function barAt({ offsetX, offsetY }) {
  const y = offsetY + scroller.scrollTop;
  const row = rows.find((row) => y >= row.top && y < row.top + row.height);
  const track = row?.tracks[Math.floor((y - row.top - PAD) / row.pitch)];
  if (!track || offsetX < LEFT || offsetY < AXIS) return undefined;
  const bar = track[firstEndingAfter(track, timeOf(offsetX))];
  const before = track[firstEndingAfter(track, timeOf(offsetX - 3))];
  return [bar, before].find((one) => one && one.from <= timeOf(offsetX + 1));
}

let dragged = 0;
canvas.onpointerdown = () => (dragged = 0);
canvas.onpointermove = (event) => {
  if (event.buttons & 1) {
    dragged += Math.abs(event.movementX);
    return move(-event.movementX);
  }
  const bar = barAt(event);
  if (bar) byId("pointed").textContent = `${bar.kind}: ${bar.test?.id ?? bar.label} (${clock(bar.to - bar.from)})`;
};
canvas.onclick = (event) => dragged < 4 && choose(barAt(event)?.test ?? null);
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
matchMedia("(prefers-color-scheme: dark)").onchange = readTheme;
readTheme();
