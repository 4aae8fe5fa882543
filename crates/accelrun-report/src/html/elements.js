// Elements and tables. Text enters the page through `append` and `textContent` only.

const byId = (id) => document.getElementById(id);
const MORE_ROWS = 200;
const moreText = (left) => (left > MORE_ROWS ? `Show ${MORE_ROWS} more of ${number(left)}` : `Show ${left} more`);

// Creates an element. `name` is a tag and its classes, joined by dots.
function element(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  made.append(...children);
  return made;
}

const button = (name, text, onclick) => Object.assign(element(name, text), { onclick });
const outcomeLabel = (outcome) => element(`span.outcome.${KINDS[outcome].colour}`, signed(outcome));

// Adds break points to a test id, so that a long one wraps between its parts.
function breakable(id) {
  const parts = id.length > 1000 ? [id] : id.match(/\[?[^]*?(?:\/|::|(?=\[)|$)/g);
  return parts.flatMap((part) => [part, element("wbr")]);
}

// Fills a table. Each column is [heading, function from an item to its content, optional class].
// The class "long" may wrap, and "named" repeats the heading in a narrow window, which has no row
// of headings.
function fillTable(table, columns, items, atFirst) {
  const row = (item) => element("tr", ...columns.map(([heading, content, style]) => {
    const cell = element(style ? `td.${style}` : "td", ...[content(item)].flat());
    cell.dataset.heading = heading;
    return cell;
  }));
  const [body, foot] = [element("tbody"), element("tfoot")];
  let shown = 0;
  const extend = (count) => {
    const added = items.slice(shown, shown + count).map(row);
    body.append(...added);
    shown += added.length;
    foot.replaceChildren();
    const left = items.length - shown;
    if (left) {
      const more = button("button.plain", moreText(left), () => {
        const [first] = extend(MORE_ROWS);
        giveFocus(first.querySelector("a") ?? first);
      });
      foot.append(element("tr", Object.assign(element("td", more), { colSpan: columns.length })));
    }
    return added;
  };
  // A button that hides one row saves no room.
  extend(items.length === atFirst + 1 ? items.length : atFirst);
  const headings = columns.map(([heading]) => element("th", heading));
  table.replaceChildren(element("thead", element("tr", ...headings)), body, foot);
  return table;
}

// Fills a section's table, and hides the section if it has no items.
function fillSection(id, columns, items, atFirst = 5) {
  fillTable(byId(id), columns, items, atFirst).parentElement.hidden = items.length === 0;
}

function giveFocus(target) {
  if (target.tabIndex < 0) target.tabIndex = -1;
  target.focus({ preventScroll: true });
}

function jumpTo(id) {
  const section = byId(id).closest("section");
  giveFocus(section);
  section.scrollIntoView();
}
