// The chassis's page.

import { element } from "./dom.js";
import { percent, sum } from "./format.js";
import { start } from "./frame.js";
import { listeners } from "./listeners.js";
import { notices } from "./notices.js";
import { panels } from "./panels.js";
import { limitTile, trendTile } from "./tiles.js";

const tiles = ({ rates, summary, fullestFlowTable, nearestLimit }) => [
  trendTile("Packets received/s", rates.received),
  trendTile("Packets dropped/s", sum(Object.values(rates.dropped))),
  trendTile("Flows", summary.flows),
  trendTile("Busiest worker", rates.busy.includes(null) ? null : Math.max(...rates.busy), percent),
  fullestFlowTable && limitTile("Fullest flow table", fullestFlowTable),
  limitTile("Nearest limit", nearestLimit),
];

start("Address, prefix, port, instance or label", (snapshot) => ({
  name: snapshot.status.name,
  about: `Tenbin ${snapshot.status.version} chassis`,
  uptimeSeconds: snapshot.traffic.uptimeSeconds,
  notices: notices(snapshot),
  tiles: tiles(snapshot),
  panels: panels(snapshot),
  tabs: element("h2", "", "Listeners"),
  table: listeners(snapshot),
}));
