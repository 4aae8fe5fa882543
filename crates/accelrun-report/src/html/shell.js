// Quotes words for a POSIX shell.

// Characters that a terminal would act on or hide. A lone surrogate stands for a byte that is not
// UTF-8.
const UNTYPABLE = /([\0-\t\v-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\udc80-\udcff]+)/u;

function printed(characters) {
  const bytesOf = (one) => (one >= "\udc80" ? [one.charCodeAt(0) - 0xdc00] : [...new TextEncoder().encode(one)]);
  return `"$(printf '${[...characters].flatMap(bytesOf).map((byte) => `\\${byte.toString(8).padStart(3, "0")}`).join("")}')"`;
}

function shellWord(word) {
  if (/^[\w@%+:,./-][\w@%+:,./=-]*$/.test(word)) return word;
  const quoted = (text) => text && `'${text.replaceAll("'", "'\\''")}'`;
  return word.split(UNTYPABLE).map((piece, index) => (index % 2 ? printed(piece) : quoted(piece))).join("") || "''";
}

const shellLine = (words) => words.map(shellWord).join(" ");

function decodedPath(path) {
  return path.replace(/(?:%[0-9a-f]{2})+/gi, (escapes) => {
    try {
      return decodeURIComponent(escapes);
    } catch {
      const bytes = escapes.split("%").slice(1).map((hex) => parseInt(hex, 16));
      return String.fromCharCode(...bytes.map((byte) => (byte < 0x80 ? byte : 0xdc00 + byte)));
    }
  });
}
