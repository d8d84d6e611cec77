// The proxy's page.

import { certificates } from "./certificates.js";
import { element, span } from "./dom.js";
import { exact, shortDigest } from "./format.js";
import { start } from "./frame.js";
import { notices } from "./notices.js";
import { routes } from "./routes.js";
import { sites } from "./sites.js";
import { panel, state, tallyPanel } from "./table.js";
import { limitTile, trendTile } from "./tiles.js";
import { latency, milliseconds } from "./traffic.js";
import { FIRST_PAGE, href, view } from "./view.js";

const TABS = [
  { id: "sites", title: "Sites", draw: sites },
  { id: "routes", title: "Routes", draw: routes },
  { id: "certificates", title: "Certificates", draw: certificates },
];
const TONES = { serving: "good", empty: "bad", stopping: "wary" };

const tiles = ({ totals: { figures }, connections, requests }) => [
  trendTile("Requests/s", figures.requests),
  trendTile("5xx/s", figures.errors),
  trendTile("Mean latency", latency(figures), milliseconds),
  trendTile("Bits/s", figures.bits),
  limitTile("Connections", connections),
  limitTile("Requests in progress", requests),
];

const configuration = (proxy) => ({
  id: "configuration",
  columns: [{ cell: ([title]) => span("quiet", title) }, { kind: "text", cell: ([, value]) => value }],
  rows: Object.entries({
    State: state(TONES[proxy.state], proxy.state),
    Owner: proxy.owner ?? "none",
    Generation: proxy.generation,
    Digest: shortDigest(proxy.digest),
  }),
  key: ([title]) => title,
});

function panels(snapshot) {
  const tallies = (name) => Object.entries(snapshot.totals[name]).map(([reason, tally]) => ({ reason, ...tally }));
  return [
    panel("Configuration", configuration(snapshot)),
    tallyPanel("The proxy's own errors", { id: "errors", unit: "Requests", tallies: tallies("errors"), ifEmpty: "None" }),
    tallyPanel("Connections refused or cut off", { id: "closed", unit: "Connections", tallies: tallies("closed"), ifEmpty: "None" }),
  ];
}

// Each has its count of matches, so that one search shows where to look.
const tabs = (snapshot, current) => TABS.map(({ id, title }) => {
  const address = href({ ...FIRST_PAGE, table: id, sort: "", open: "" });
  return element("a", { href: address, "aria-current": id === current.id && "page" }, `${title} `, span("quiet", exact(snapshot[id].matches)));
});

start("Name, URL, address or port", (snapshot) => {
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
