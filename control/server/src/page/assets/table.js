// Tables. A column has a `title` and a `cell` that draws a row's part, and so a cell can't leave its
// heading. It may have a `kind`, which is its class, and a `sort`, which is its name to the daemon.

import { element, joined, span } from "./dom.js";
import { amount, exact } from "./format.js";
import { ALL, FIRST_PAGE, href, link, view } from "./view.js";

// The daemon's order when none is asked for: the worst first.
const DEFAULT_SORT = "health";

// `tone` is good, wary, bad or quiet. Each has a mark of its own, and doesn't rely on its colour.
export const state = (tone, ...words) => span(`state ${tone}`, words);
export const figure = (value, tone = "") => span(value ? tone : "quiet", amount(value));
export const excerpt = ({ first, more }, draw = String, separator = ", ") =>
  joined([...first.map((item) => draw(item)), more > 0 && span("quiet", `and ${exact(more)} more`)], separator);

function heading({ title, kind, sort }) {
  if (!sort) return element("th", { class: kind, scope: "col" }, title);
  const current = view().get("sort") ?? DEFAULT_SORT;
  const direction = new Map([[sort, "ascending"], [`-${sort}`, "descending"]]).get(current);
  const descends = direction ? direction === "ascending" : kind === "number";
  const next = descends ? `-${sort}` : sort;
  const changes = { ...FIRST_PAGE, sort: next !== DEFAULT_SORT && next };
  return element("th", { class: kind, scope: "col", "aria-sort": direction }, link(changes, title));
}

// `key` tells a row from the others, and `details` draws what is under an open one.
export function table({ id, columns, rows, key, details, ifEmpty }) {
  const wide = (className, key, content) =>
    element("tr", { class: className, "data-key": key }, element("td", { colspan: columns.length }, content));
  const cell = (row) => (column) => element("td", { class: column.kind, "data-title": column.title }, column.cell(row));
  const lines = rows.map((row) => {
    const more = details?.(row);
    const line = element("tr", { "data-key": key(row), class: (more && "open") || (row.isMatch && "match") }, columns.map(cell(row)));
    return [line, more && wide("details", `${key(row)} details`, more)];
  });
  const hasRows = rows.length > 0;
  return element("table", { id, "data-key": id },
    hasRows && columns[0].title && element("thead", "", element("tr", "", columns.map(heading))),
    element("tbody", { "data-key": hasRows }, hasRows ? lines : wide("quiet", "", ifEmpty)));
}

// Opens and closes a row. It is apart from the row's name, so that the name can be selected.
export function toggle(id) {
  const isOpen = view().get("open") === id;
  const address = href({ open: !isOpen && id, subpage: "" });
  return element("a", { class: "toggle", href: address, "aria-expanded": String(isOpen), "aria-label": `Details of ${id}` });
}

function pager({ matches, page, pages, skipped, rows }, parameter, id) {
  const step = (title, to) =>
    to === page || to < 1 || to > pages ? span("quiet", title) : link({ subpage: "", [parameter]: to > 1 && to }, title);
  const range = pages > 1 ? `${exact(skipped + 1)}\u2013${exact(skipped + rows.length)} of ${exact(matches)}` : `${exact(matches)} found`;
  const steps = [["First", 1], ["Previous", page - 1], ["Next", page + 1], ["Last", pages]];
  return element("nav", { class: "pager", "aria-label": "Pages" }, element("span", { id }, range),
    pages > 1 && steps.map(([title, to]) => element("span", { "data-key": title }, step(title, to))));
}

// The page's main table.
export function pagedTable(page, settings) {
  const isFiltered = ["search", "problems", "label", "site"].some((name) => view().get(name));
  const ifEmpty = isFiltered ? [`No ${settings.id} match. `, link(ALL, "Show all")] : `No ${settings.id}`;
  return [pager(page, "page", "matches"), table({ ...settings, rows: page.rows, ifEmpty }), page.pages > 1 && pager(page, "page")];
}

// One under an open row.
export const subtable = (page, settings) => [page.pages > 1 && pager(page, "subpage"), table({ ...settings, rows: page.rows })];

export const panel = (title, settings) =>
  element("section", { "data-key": settings.id }, element("h2", "", title), element("div", "", table(settings)));

// Counters by reason, each with its `rate` and its `count`: what goes on now comes first.
export function tallyPanel(title, { tallies, unit, ...settings }) {
  const rows = tallies.filter(({ count }) => count > 0).sort((a, b) => b.rate - a.rate || b.count - a.count);
  const columns = [
    { title: "Reason", cell: (row) => row.reason },
    { title: `${unit}/s`, kind: "number", cell: (row) => figure(row.rate) },
    { title: "In all", kind: "number", cell: (row) => figure(row.count) },
  ];
  return panel(title, { ...settings, columns, rows, key: (row) => row.reason });
}
