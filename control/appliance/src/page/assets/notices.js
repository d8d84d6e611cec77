// What someone on call should know of the chassis before anything else. Each function below gives
// the notices about one subject.

import { joined, name } from "./dom.js";
import { counted, duration, exact, percent } from "./format.js";
import { conditionNotices, notice } from "./frame.js";
import { lacksSpare, LABEL_TONES } from "./panels.js";
import { NEARLY_FULL } from "./tiles.js";
import { ALL, link } from "./view.js";

const MOST_NAMES = 3;
const EXPIRY_NOTICE_SECONDS = 14 * 86400;

// One notice for all the things of which the same is said, so that 256 labels make one line.
function grouped(things, kind, nameOf, say) {
  const groups = Map.groupBy(things.filter(say), (thing) => String(say(thing)));
  return [...groups.values()].map((group) => {
    const [tone, words] = say(group[0]);
    const more = group.length > MOST_NAMES && ` and ${exact(group.length - MOST_NAMES)} more`;
    const names = joined(group.slice(0, MOST_NAMES).map((thing) => name(nameOf(thing))), ", ");
    return notice(tone, `${kind}${group.length > 1 ? "s" : ""} `, names, more, `: ${words}`);
  });
}

const workers = ({ isStarting, stuckWorker }) => [
  isStarting && notice("wary", "The chassis is starting, and is not ready yet."),
  stuckWorker !== null && notice("bad", `Worker ${stuckWorker} is stuck.`),
];

const ports = ({ status }) =>
  status.ports.flatMap((port) => port.devices.filter((device) => !device.up).map((device) =>
    notice(port.up ? "wary" : "bad", "Port ", name(port.interface), port.bond && [", member ", name(device.name)], `: ${device.reason}.`)));

function labels({ status, isStarting }) {
  // Its own notice says all that there is to say.
  if (isStarting) return [];
  const about = (say) => grouped(status.labels, "Label", (label) => label.name, say);
  return [
    about((l) => l.state !== "announced" && l.state !== "empty" && [LABEL_TONES[l.state], `${l.state} (${l.reason}).`]),
    about((l) => lacksSpare(l) && ["wary", "no ready spare."]),
    about((l) => l.withdrawnVipCount > 0 &&
      ["bad", `${counted(l.withdrawnVipCount, "VIP")} withdrawn, such as ${l.withdrawnVips[0].address} (${l.withdrawnVips[0].reason}).`]),
  ];
}

const peers = ({ status }) =>
  grouped(status.peers, "Peer", (peer) => peer.name ?? peer.url, (peer) => !peer.inSync && ["wary", `not in sync (${peer.reason}).`]);

const listeners = ({ summary }) => conditionNotices(summary.conditions, "listener", {
  allDown: ["bad", "has every backend down", "have every backend down"],
  noBackends: ["bad", "has no backends", "have no backends"],
  noNewFlows: ["bad", "takes no new flows", "take no new flows"],
  unanswered: ["wary", "has a backend that leaves SYNs unanswered", "have a backend that leaves SYNs unanswered"],
  someDown: ["wary", "has some backends down", "have some backends down"],
  unprobed: ["quiet", "has backends that are not probed yet", "have backends that are not probed yet"],
});

// So that a server that was taken out isn't forgotten.
function drains({ status: { drainedBackends: all = [] } }) {
  const one = ({ address, since }) => [link({ ...ALL, search: address }, address), ` since ${since.slice(0, 16).replace("T", " ")} UTC`];
  const more = all.length > MOST_NAMES && [" and ", link({ ...ALL, search: '"drained"' }, `${exact(all.length - MOST_NAMES)} more`)];
  return all.length > 0 && notice("wary", "Drained from every listener: ", joined(all.slice(0, MOST_NAMES).map(one), ", "), more, ".");
}

function credentials({ status: { credentials: api } }) {
  if (!api) return [];
  const left = (api.certificateExpiresAt - Date.now()) / 1000;
  return [
    left < 0 ? notice("bad", "The API's certificate has expired.") :
      left < Math.min(EXPIRY_NOTICE_SECONDS, api.certificateLifetimeSeconds / 8) && notice("wary", `The API's certificate expires in ${duration(left)}.`),
    "refused" in api && notice("wary", "The API keeps its old certificate and tokens. tenbin status says why."),
  ];
}

const limits = ({ nearestLimit, fullestFlowTable }) =>
  [[nearestLimit, "The chassis"], [fullestFlowTable, "A flow table"]].map(([limit, what]) =>
    limit?.used >= NEARLY_FULL * limit?.most && notice("wary", `${what} is at ${percent(limit.used / limit.most)} of its limit on ${limit.of}.`));

export const notices = (snapshot) => [workers, ports, labels, peers, listeners, drains, credentials, limits].map((subject) => subject(snapshot)).flat(2);
