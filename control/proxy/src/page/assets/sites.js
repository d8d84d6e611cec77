// The table of sites, and the faults and listeners of the one that is open.

import { element, joined, name, span } from "./dom.js";
import { counted, exact } from "./format.js";
import { excerpt, figure, pagedTable, state, subtable, toggle } from "./table.js";
import { failing, FIGURES, normal } from "./traffic.js";
import { ALL, link } from "./view.js";

const HEALTH = {
  failing: (site) => failing(site.figures),
  faulty: (site) => state("wary", counted(site.faultCount, "fault")),
  routeProblems: (site) => state("wary", counted(site.routeProblems, "route problem")),
  normal: (site) => normal(site.figures),
};

const within = (site, table, words) => link({ ...ALL, table, site: site.id }, words);

const SITES = [
  { title: "Site", kind: "text", sort: "name", cell: (site) => [toggle(site.id), name(site.id)] },
  { title: "Health", sort: "health", cell: (site) => HEALTH[site.condition](site) },
  { title: "Addresses", kind: "text titled", cell: (site) => (site.addresses ? excerpt(site.addresses) : span("quiet", "any")) },
  { title: "Ports", kind: "address titled", cell: (site) => excerpt(site.ports) },
  { title: "Routes", kind: "number", sort: "routes", cell: (site) => within(site, "routes", exact(site.routes)) },
  { title: "Connections", kind: "number", sort: "connections", cell: (site) => figure(site.connections) },
  ...FIGURES,
];

function tls(site, { protocol, invalid, certificates, acme }) {
  if (invalid) return state("bad", "refuses handshakes");
  const sources = joined([certificates > 0 && counted(certificates, "certificate"), acme && "ACME"], " and ");
  return sources.length > 0 ? within(site, "certificates", sources) : protocol === "TLS" && "passed through";
}

const listeners = (site) => [
  { title: "Listener", kind: "text", cell: (listener) => listener.name },
  { title: "Port", cell: (listener) => `${listener.protocol} ${listener.port}` },
  { title: "Hostname", kind: "text titled", cell: (listener) => listener.hostname ?? span("quiet", "any") },
  { title: "TLS", cell: (listener) => tls(site, listener) },
];

const details = (site) => site.details && [
  excerpt(site.details.faults, (fault) => element("p", "wary", fault), ""),
  subtable(site.details.listeners, { id: "listeners", columns: listeners(site), key: (listener) => listener.name, ifEmpty: "No listeners" }),
];

export const sites = (snapshot) => pagedTable(snapshot.sites, { id: "sites", columns: SITES, key: (site) => site.id, details });
