// The table of certificates.

import { span } from "./dom.js";
import { duration, utc } from "./format.js";
import { SITE } from "./routes.js";
import { pagedTable, state } from "./table.js";

// `left` is the time until it expires, by the proxy's clock.
const HEALTH = {
  expired: (left) => state("bad", `expired ${duration(-left)} ago`),
  unusable: () => state("bad", "unusable"),
  notYetValid: () => state("bad", "not valid yet"),
  notIssued: () => state("wary", "not issued"),
  expiresSoon: (left) => state("wary", `expires in ${duration(left)}`),
  renewalDue: (left) => state("wary", `renewal due, ${duration(left)} left`),
  valid: (left) => state("good", `${duration(left)} left`),
};

const columns = (now) => [
  { title: "Certificate", kind: "text", sort: "name", cell: (row) => row.name || span("quiet", "any name") },
  { title: "Health", sort: "health", cell: (row) => HEALTH[row.condition](row.notAfter - now) },
  SITE,
  { title: "Listener", kind: "text titled", cell: (row) => row.listener },
  { title: "Expires", kind: "address titled", sort: "expires", cell: (row) => row.notAfter !== null && utc(row.notAfter) },
  { title: "Notes", kind: "text", cell: (row) => [row.isAutomatic && "ACME: ", row.note] },
];

const key = ({ site, listener, name, notAfter }) => JSON.stringify([site, listener, name, notAfter]);

export const certificates = ({ certificates, now }) => pagedTable(certificates, { id: "certificates", columns: columns(now), key });
