// The proxy's page.

import { certificates } from "./certificates.js";
import { element, span } from "./dom.js";
import { counted, exact, percent, shortDigest } from "./format.js";
import { notice, start } from "./frame.js";
import { routes } from "./routes.js";
import { sites } from "./sites.js";
import { panel, state, tallyPanel } from "./table.js";
import { limitTile, NEARLY_FULL, trendTile } from "./tiles.js";
import { latency, milliseconds } from "./traffic.js";
import { ALL, FIRST_PAGE, href, link, view } from "./view.js";

const TABS = [
  { id: "sites", title: "Sites", one: "site", draw: sites },
  { id: "routes", title: "Routes", one: "route", draw: routes },
  { id: "certificates", title: "Certificates", one: "certificate", draw: certificates },
];
const STATES = {
  serving: ["good"],
  empty: ["bad", "The proxy has not been given its sites, and fails its health check."],
  stopping: ["wary", "The proxy is stopping. It fails its health check, and lets requests finish."],
};

const limits = ({ connections, requests }) =>
  Object.entries({ Connections: connections, "Requests in progress": requests }).map(([title, [used, most]]) => ({ title, used, most }));

function notices(snapshot) {
  const [tone, words] = STATES[snapshot.state];
  const problems = TABS.map(({ id, one }) => {
    const count = snapshot[id].problems;
    const which = link({ ...ALL, table: id, problems: "1" }, counted(count, one));
    return count > 0 && notice(snapshot[id].isAnyBroken ? "bad" : "wary", which, count === 1 ? " has a problem." : " have problems.");
  });
  const full = limits(snapshot).map(({ title, used, most }) =>
    used > 0 && used >= NEARLY_FULL * most && notice("wary", `${title} are at ${percent(used / most)} of the proxy's limit.`));
  return [words && notice(tone, words), ...problems, ...full];
}

const tiles = ({ totals: { figures }, ...snapshot }) => [
  trendTile("Requests/s", figures.requests),
  trendTile("5xx/s", figures.errors),
  trendTile("Mean latency", latency(figures), milliseconds),
  trendTile("Bits/s", figures.bits),
  ...limits(snapshot).map((limit) => limitTile(limit.title, limit)),
];

const CONFIGURATION = [
  { title: "State", cell: (proxy) => state(STATES[proxy.state][0], proxy.state) },
  { title: "Owner", kind: "text", cell: (proxy) => proxy.owner },
  { title: "Digest", cell: (proxy) => shortDigest(proxy.digest) },
  { title: "Generation", kind: "number", cell: (proxy) => proxy.generation },
];

function panels(snapshot) {
  const tallies = (name) => Object.entries(snapshot.totals[name]).map(([reason, tally]) => ({ reason, ...tally }));
  return [
    panel("Configuration", { id: "configuration", columns: CONFIGURATION, rows: [snapshot], key: () => "" }),
    tallyPanel("The proxy's own errors", { id: "errors", unit: "Requests", tallies: tallies("errors"), ifEmpty: "None" }),
    tallyPanel("Connections refused or cut off", { id: "closed", unit: "Connections", tallies: tallies("closed"), ifEmpty: "None" }),
  ];
}

// Each has its count of matches, so that one search shows where to look.
const tabs = (snapshot, current) => TABS.map(({ id, title }) => {
  const address = href({ ...FIRST_PAGE, table: id, sort: "", open: "" });
  return element("a", { href: address, "aria-current": id === current.id && "page" }, `${title} `, span("quiet", exact(snapshot[id].matches)));
});

start("Hostname, URL, site, route, address or port", (snapshot) => {
  const current = TABS.find(({ id }) => id === view().get("table")) ?? TABS[0];
  return {
    name: snapshot.name,
    about: `Tenbin ${snapshot.version} proxy`,
    uptimeSeconds: snapshot.uptimeSeconds,
    notices: notices(snapshot),
    tiles: tiles(snapshot),
    panels: panels(snapshot),
    tabs: tabs(snapshot, current),
    table: current.draw(snapshot),
  };
});
