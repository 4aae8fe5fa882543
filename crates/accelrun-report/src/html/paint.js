// How a bar looks, in the theme's colours.

const FONT = "12px system-ui, sans-serif";
let colours, fills;

function fillFor({ colour, hatch }) {
  if (!hatch) return colours(colour);
  const tile = Object.assign(document.createElement("canvas"), { width: 6, height: 6 });
  const pen = tile.getContext("2d");
  pen.fillStyle = colours(colour);
  pen.fillRect(0, 0, 6, 6);
  pen.strokeStyle = colours("ink");
  pen.globalAlpha = 0.2;
  const strokes = { cross: "M0 0L6 6M0 6L6 0", slant: "M0 6L6 0", upright: "M2.5 0V6", level: "M0 2.5H6", dots: "M2 2.5h1.5" };
  pen.stroke(new Path2D(strokes[hatch]));
  return pen.createPattern(tile, "repeat");
}

function readTheme() {
  const style = getComputedStyle(document.documentElement);
  const known = {};
  colours = (name) => (known[name] ??= style.getPropertyValue(`--${name}`));
  fills = Object.fromEntries(Object.entries(KINDS).map(([name, kind]) => [name, fillFor(kind)]));
}

function frame(pen, colour, x, y, width, height) {
  pen.strokeStyle = colours(colour);
  pen.strokeRect(x + 0.5, y + 0.5, width - 1, height - 1);
}

function labelOf({ test, name, use }) {
  if (!test) return name ?? "";
  const own = test.id.slice(test.id.indexOf("::") + 1).replace(/^:/, "").slice(0, 200);
  return `${use === USE.retries ? "↻ " : ""}${own}${test.ranks ? ` (${plural(test.ranks, "rank")})` : ""}`;
}

function paintBar(pen, bar, x, y, width, height) {
  const { sign } = KINDS[bar.kind];
  pen.fillStyle = fills[bar.kind];
  pen.fillRect(x, y, width, height);
  if (bar.use === USE.retries) {
    pen.fillStyle = colours("retries");
    pen.fillRect(x, y + height - Math.min(4, height / 2), width, Math.min(4, height / 2));
  }
  if (width < 8 + 6 * sign.length || height < 12) return;
  pen.fillStyle = colours("ink");
  const baseline = y + height / 2 + 4;
  if (width < 44) return pen.fillText(sign, x + 3, baseline);
  pen.save();
  pen.beginPath();
  pen.rect(x, y, width - 2, height);
  pen.clip();
  pen.fillText(`${sign} ${labelOf(bar)}`, x + 3, baseline);
  pen.restore();
}

// Shortens text to fit by cutting out its middle, since runners and devices differ at the end.
function shortened(pen, text, width) {
  let fitted = text;
  for (let kept = Math.min(120, text.length >> 1); kept > 1 && pen.measureText(fitted).width > width; kept--) {
    fitted = `${text.slice(0, kept)}…${text.slice(-kept)}`;
  }
  return fitted;
}

function legendKeys() {
  const key = (name, paint) => {
    const sample = Object.assign(document.createElement("canvas"), { width: 56, height: 32 });
    const pen = sample.getContext("2d");
    pen.scale(2, 2);
    pen.font = FONT;
    paint(pen);
    return element("span", sample, name);
  };
  const has = (fits) => rows.some((row) => row.bars.some(fits));
  const keys = Object.keys(KINDS).filter((kind) => has((bar) => bar.kind === kind))
    .map((kind) => key(kind, (pen) => paintBar(pen, { kind }, 0, 0, 28, 16)));
  if (!has((bar) => bar.use === USE.retries)) return keys;
  return [...keys, key("not a first attempt", (pen) => {
    frame(pen, "rule", 0, 0, 28, 16);
    pen.fillStyle = colours("retries");
    pen.fillRect(0, 12, 28, 4);
  })];
}
