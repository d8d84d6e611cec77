// The table of listeners, and the backends of the one that is open.

import { element, joined, span } from "./dom.js";
import { counted, duration, exact, socket } from "./format.js";
import { figure, pagedTable, state, subtable, toggle } from "./table.js";

const TONES = { allDown: "bad", noBackends: "bad", noNewFlows: "bad", unanswered: "wary", someDown: "wary", unprobed: "quiet" };
const BACKEND_STATES = { up: ["good", "up"], down: ["bad", "down"], unprobed: ["quiet", "not probed yet"], unchecked: ["quiet", "unchecked"] };

function healthWords({ condition, backendCount, up, down, unprobed }) {
  const all = exact(backendCount);
  if (condition === "noBackends") return "no backends";
  if (up === null) return `${all} unchecked`;
  if (unprobed === 0) return `${exact(up)} of ${all} up`;
  const parts = [[up, "up"], [down, "down"], [unprobed, "not probed yet"]];
  return parts.filter(([count]) => count > 0).map(([count, what]) => `${exact(count)} ${what}`).join(", ");
}

function health(listener) {
  const { condition, up, drained, takesNewFlows } = listener;
  const refuses = !takesNewFlows && condition !== "noBackends";
  const consequence = refuses ? ", no new flows" : condition === "allDown" && ", still used";
  const notes = [drained > 0 && `, ${exact(drained)} drained`, condition === "unanswered" && ", SYNs unanswered"];
  const tone = TONES[condition] ?? (up === null ? "quiet" : "good");
  return state(refuses && tone === "quiet" ? "wary" : tone, healthWords(listener), notes, consequence);
}

const figures = (isSorted) =>
  Object.entries({ packets: "Packets/s", bits: "Bits/s", newFlows: "New flows/s", flows: "Flows" }).map(([name, title]) =>
    ({ title, kind: "number", sort: isSorted && name, cell: (row) => figure(row.figures[name]) }));

const vip = ({ vip, settings }) => socket(vip) + (settings?.ports ? `-${settings.ports[1]}` : "");

const LISTENERS = [
  { title: "Listener", kind: "address", sort: "address", cell: (l) => [toggle(l.id), span("quiet", l.protocol), " ", span("", vip(l))] },
  { title: "Backends", sort: "health", cell: health },
  { title: "Instance", kind: "text", sort: "instance", cell: (l) => l.instance },
  { title: "Label", sort: "label", cell: (l) => l.label },
  { title: "Mode", sort: "mode", cell: (l) => [l.forwarding, l.proxyProtocol && ` with PROXY ${l.proxyProtocol}`] },
  ...figures(true),
];

// Whether it gets new flows, and any reason for that besides its health.
const role = (backend) => joined([
  backend.takesNewFlows ? "yes" : "no",
  backend.drained && "drained",
  backend.backup && "backup",
  backend.slowStartPercent !== undefined && `slow start at ${backend.slowStartPercent}%`,
], ", ");

function unanswered({ unfinishedHandshakes: handshakes }) {
  return handshakes?.unanswered > 0 &&
    `${counted(handshakes.unanswered, "SYN")} unanswered, the last ${duration(handshakes.secondsSinceUnanswered)} ago`;
}

const remarks = (backend) => joined([backend.health !== "unchecked" && backend.reason, unanswered(backend)], "; ");

const BACKENDS = [
  { title: "Backend", kind: "address", cell: socket },
  { title: "Health", cell: (backend) => state(...BACKEND_STATES[backend.health]) },
  { title: "Last probe", kind: "text", cell: remarks },
  { title: "Weight", kind: "titled", cell: (backend) => exact(backend.weight) },
  { title: "Takes new flows", kind: "titled", cell: role },
  ...figures(false),
];

function checkWords(check) {
  if (!check) return "No health check.";
  const { protocol, port, intervalMillis, fall, rise, whenAllDown } = check;
  const lastResort = whenAllDown === "refuse" ? "new flows are refused" : "all are used";
  return `${protocol} check${port ? ` of port ${port}` : ""} every ${intervalMillis / 1000} s, rise ${rise}, fall ${fall}. If all are down, ${lastResort}.`;
}

const details = ({ check, backendPage, vip }) => backendPage && [
  element("p", "quiet", checkWords(check)),
  subtable(backendPage, { id: "backends", columns: BACKENDS, key: socket, ifEmpty: `No backend serves this ${vip.address.includes(":") ? "IPv6" : "IPv4"} VIP` }),
];

export const listeners = (page) => pagedTable(page, { id: "listeners", columns: LISTENERS, key: (listener) => listener.id, details });
