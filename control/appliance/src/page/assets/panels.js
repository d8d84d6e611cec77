// The small tables: labels, peers, ports and drops. In each, what is wrong comes first.

import { joined, span } from "./dom.js";
import { amount, exact, shortDigest } from "./format.js";
import { panel, state, tallyPanel } from "./table.js";
import { ALL, link } from "./view.js";

// The worst first.
export const LABEL_TONES = { withdrawn: "bad", draining: "wary", unconfirmed: "wary", announced: "good", empty: "quiet" };
const FAMILIES = { ipv4: "IPv4", ipv6: "IPv6" };

export const lacksSpare = (label) => label.state === "announced" && label.spare?.ready === false;
const rank = (label) => Object.keys(LABEL_TONES).indexOf(label.state) - lacksSpare(label) / 2;

function why(label) {
  const families = label.families ?? [];
  const differing = families.filter((family) => family.state !== label.state);
  const answerers = new Set(families.flatMap((family) => family.answeredBy ?? []));
  return joined([
    lacksSpare(label) ? span("wary", `no ready spare: ${label.spare.reason}`) : span("quiet", label.reason),
    ...differing.map((family) => `${FAMILIES[family.family]} is ${family.state}`),
    ...[...answerers].map((chassis) => `answered by ${chassis}`),
  ], "; ");
}

const LABELS = [
  { title: "Label", kind: "text", cell: (label) => link({ ...ALL, label: label.name }, label.name) },
  { title: "State", kind: "address", cell: (label) => state(LABEL_TONES[label.state], label.state) },
  { title: "Why", kind: "text", cell: why },
  { title: "Owner", kind: "text titled", cell: (label) => (label.fileOwned ? "a file" : label.owner) },
  { title: "Digest", cell: (label) => shortDigest(label.digest) },
  { title: "Generation", kind: "number", cell: (label) => label.generation },
  { title: "Preference", kind: "number", cell: (label) => label.preference },
  { title: "Instances", kind: "number", cell: (label) => exact(label.instances) },
];

const PEERS = [
  { title: "Peer", cell: (peer) => peer.name ?? peer.url },
  { title: "State", kind: "text", cell: (peer) => (peer.inSync ? state("good", "in sync") : state("wary", peer.reason)) },
  { title: "Lag, ms", kind: "number", cell: (peer) => peer.lagMillis !== null && amount(peer.lagMillis) },
];

const DEVICES = [
  { title: "Port", cell: (device) => device.interface },
  { title: "State", cell: (device) => state(device.up ? "good" : "bad", device.reason) },
  { title: "Device", cell: (device) => device.name },
  { title: "Restarts", kind: "number", cell: (device) => device.restarts },
];

export function panels({ status, traffic, rates }) {
  const labels = status.labels.toSorted((a, b) => rank(a) - rank(b));
  const peers = status.peers.toSorted((a, b) => a.inSync - b.inSync);
  const devices = status.ports.flatMap((port) => port.devices.map((device) => ({ ...device, interface: port.interface })));
  const drops = Object.entries(traffic.dropped).map(([reason, count]) => ({ reason, count, rate: rates.dropped[reason] }));
  return [
    panel("Labels", { id: "labels", columns: LABELS, rows: labels, key: (label) => label.name, ifEmpty: "No labels" }),
    panel("Flow sync", { id: "peers", columns: PEERS, rows: peers, key: (peer) => peer.url, ifEmpty: "No peers" }),
    panel("Ports", { id: "ports", columns: DEVICES, rows: devices.sort((a, b) => a.up - b.up), key: (device) => device.interface + device.name, ifEmpty: "No ports" }),
    tallyPanel("Drops", { id: "drops", unit: "Packets", tallies: drops, ifEmpty: "No drops" }),
  ];
}
