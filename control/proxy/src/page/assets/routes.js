// The table of routes, and the counts and rules of the one that is open.

import { element, name, span } from "./dom.js";
import { exact } from "./format.js";
import { excerpt, pagedTable, state, subtable, toggle } from "./table.js";
import { failing, FIGURES, normal } from "./traffic.js";
import { ALL, link } from "./view.js";

const HEALTH = {
  faulty: () => state("wary", "has a fault"),
  noEndpoints: () => state("bad", "lacks endpoints"),
  failing: (route) => failing(route.figures),
  normal: (route) => normal(route.figures),
};

export const SITE = {
  title: "Site",
  kind: "text titled",
  sort: "site",
  cell: ({ site }) => link({ ...ALL, table: "sites", site, open: site }, site),
};

const ROUTES = [
  { title: "Route", kind: "text", sort: "name", cell: (route) => [toggle(route.id), name(route.name)] },
  { title: "Health", sort: "health", cell: (route) => HEALTH[route.condition](route) },
  SITE,
  { title: "Hostnames", kind: "text titled", cell: ({ hostnames }) => (hostnames.first.length > 0 ? excerpt(hostnames) : span("quiet", "any")) },
  { title: "Endpoints", kind: "number", cell: (route) => exact(route.endpoints) },
  ...FIGURES,
];

const line = (...content) => element("div", "", content);

function backend({ weight, invalid, endpoints }, _, all) {
  const absence = invalid ? "unresolved" : endpoints.first.length === 0 && "no endpoints";
  return line(absence || excerpt(endpoints), (all.length > 1 || weight === 0) && span("quiet", ` (weight ${exact(weight)})`));
}

function action({ lacksEndpoints, filters }) {
  if (lacksEndpoints) return HEALTH.noEndpoints();
  return filters.includes("RequestRedirect") ? "redirects" : "forwards";
}

const RULES = [
  { title: "Rule", kind: "text", cell: (rule) => rule.name },
  { title: "Action", cell: action },
  { title: "Matches", kind: "text", cell: ({ matches }) => (matches.first.length > 0 ? excerpt(matches, line, "") : "every request") },
  { title: "Filters", kind: "titled", cell: (rule) => rule.filters.join(", ") },
  { title: "Backends", kind: "text titled", cell: (rule) => rule.backends.map(backend) },
];

function counts(title, byName) {
  const parts = Object.entries(byName).map(([name, count]) => `${name} \u00d7 ${exact(count)}`);
  return parts.length > 0 && element("p", "", span("quiet", `${title} since the start: `), parts.join(", "));
}

const details = ({ details }) => details && [
  details.fault && element("p", "wary", details.fault),
  counts("Answers", details.statuses),
  counts("Errors and events", details.events),
  subtable(details.rules, { id: "rules", columns: RULES, key: (rule) => rule.name, ifEmpty: "No rules" }),
];

export const routes = (snapshot) => pagedTable(snapshot.routes, { id: "routes", columns: ROUTES, key: (route) => route.id, details });
