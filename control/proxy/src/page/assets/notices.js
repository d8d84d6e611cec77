// What someone on call should know of the proxy before anything else. Each function below gives
// the notices about one subject.

import { percent } from "./format.js";
import { conditionNotices, notice } from "./frame.js";
import { NEARLY_FULL } from "./tiles.js";

const FAILING = ["bad", "answers over 5% of its requests with 5xx", "answer over 5% of their requests with 5xx"];
const PHRASES = {
  site: {
    failing: FAILING,
    faulty: ["wary", "has a fault", "have faults"],
  },
  route: {
    noEndpoints: ["bad", "lacks endpoints", "lack endpoints"],
    failing: FAILING,
    faulty: ["wary", "has a fault", "have faults"],
  },
  certificate: {
    expired: ["bad", "has expired", "have expired"],
    unusable: ["bad", "is unusable", "are unusable"],
    notYetValid: ["bad", "is not valid yet", "are not valid yet"],
    notIssued: ["wary", "has not been issued", "have not been issued"],
    expiresSoon: ["wary", "expires soon", "expire soon"],
    renewalDue: ["wary", "is due for renewal", "are due for renewal"],
  },
};

const serving = ({ state }) => [
  state === "empty" && notice("bad", "The proxy has not been given its sites, and fails its health check."),
  state === "stopping" && notice("wary", "The proxy is stopping. It fails its health check, and lets requests finish."),
];

const tables = (snapshot) =>
  Object.entries(PHRASES).map(([noun, phrases]) => conditionNotices(snapshot[`${noun}s`].conditions, noun, phrases, { table: `${noun}s` }));

const limits = ({ connections, requests }) =>
  Object.entries({ connections, requests }).map(([what, { used, most }]) =>
    used > 0 && used >= NEARLY_FULL * most && notice("wary", `The proxy is at ${percent(used / most)} of its limit on ${what}.`));

export const notices = (snapshot) => [serving, tables, limits].map((subject) => subject(snapshot)).flat(2);
