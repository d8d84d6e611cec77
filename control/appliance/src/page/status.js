// Polls status.json and draws it. Text reaches the page only as text nodes, never as markup.

const PERIOD_MS = 2000;
const TONES = { announced: "good", up: "good", withdrawn: "bad", down: "bad", empty: "quiet", unchecked: "quiet" };
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const byId = (id) => document.getElementById(id);

const wanted = new URLSearchParams(location.hash.slice(1));
let timer, latestRequest;
// For each counter on the page: its last value, when that was read, and its rate.
let meters = new Map();

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

const row = (...cells) => element("tr", "", ...cells);
const text = (content, className = "") => element("td", className, content);
const amount = (value) => (value === undefined ? "\u2026" : compact.format(value));
const number = (value) => text(amount(value), "number");
const state = (name) => text(name, TONES[name] ?? "wary");
const place = ({ address, port }) => (address.includes(":") ? `[${address}]:${port}` : `${address}:${port}`);
const sum = (values) => values.reduce((total, value) => total + value, 0);

function fill(id, titles, numberTitles, rows, ifEmpty) {
  const head = row(...titles.map((t) => element("th", "", t)), ...numberTitles.map((t) => element("th", "number", t)));
  byId(id).replaceChildren(...(rows.length ? [head, ...rows] : [row(text(ifEmpty, "quiet"))]));
}

// Gives each counter's rate a second, or undefined until it has been read twice.
function rater(now) {
  const before = meters;
  meters = new Map();
  return (key, value) => {
    let meter = before.get(key);
    if (!meter || now < meter.time || value < meter.value) {
      meter = { value, time: now };
    } else if (now - meter.time > 1) {
      meter = { value, time: now, rate: (value - meter.value) / (now - meter.time) };
    }
    meters.set(key, meter);
    return meter.rate;
  };
}

function drawChassis({ status, traffic }, rate) {
  document.title = `${status.name} \u00b7 Tenbin`;
  byId("name").textContent = status.name;
  byId("about").textContent = `Tenbin ${status.version}, up for ${(traffic.uptimeSeconds / 3600).toFixed(1)} hours`;
  const busiest = Math.max(...traffic.busySeconds.map((seconds, worker) => rate(`worker ${worker}`, seconds)));
  const percent = (share) => (Number.isNaN(share) ? amount() : `${Math.round(100 * share)}%`);
  const totals = Object.entries({
    "Packets received/s": amount(rate("received", traffic.received)),
    "Packets dropped/s": amount(rate("dropped", sum(Object.values(traffic.dropped)))),
    "Busiest worker": percent(busiest),
    "Nearest limit": percent(status.fullness),
  });
  byId("totals").replaceChildren(...totals.map(([t, value]) => element("div", "", element("dt", "", t), element("dd", "", value))));

  const lacksSpare = (l) => l.state === "announced" && l.spare?.ready === false;
  const answerer = (l) => [...new Set(l.families?.flatMap((f) => f.answeredBy ?? []))].map((name) => `, answered by ${name}`).join("");
  const why = (l) => (lacksSpare(l) ? text(`no ready spare: ${l.spare.reason}`, "wary") : text(l.reason + answerer(l), "quiet"));
  const labels = status.labels.map((l) =>
    row(text(l.name), state(l.state), why(l), text(l.digest.slice(0, 19)),
      ...[l.generation, l.preference, l.instances].map((value) => text(value, "number"))));
  fill("labels", ["Label", "State", "", "Digest"], ["Generation", "Preference", "Instances"], labels, "No labels");

  const peers = status.peers.map((p) =>
    row(text(p.name ?? p.url), p.inSync ? text("in sync", "good") : text(p.reason, "bad"), number(p.lagMillis ?? undefined)));
  fill("peers", ["Peer", "State"], ["Lag, ms"], peers, "No peers");

  const devices = status.ports.flatMap((p) => p.devices.map((d) =>
    row(text(p.interface), text(d.name), text(d.reason, d.up ? "good" : "bad"), text(d.restarts, "number"))));
  fill("ports", ["Port", "Device", "State"], ["Restarts"], devices, "No ports");

  const drops = Object.entries(traffic.dropped).map(([reason, count]) => [reason, rate(`drop ${reason}`, count), count]);
  const seen = drops.filter(([, , count]) => count > 0).sort((a, b) => b[1] - a[1] || b[2] - a[2]);
  fill("drops", ["Reason"], ["Packets/s", "In all"], seen.map(([why, ...n]) => row(text(why), ...n.map(number))), "No drops");
}

function drawListeners({ matches, rows }, rate) {
  const figures = (key, counts) => [
    number(rate(`${key} packets`, counts.packetsIn + counts.packetsOut)),
    number(rate(`${key} bits`, 8 * (counts.bytesIn + counts.bytesOut))),
    number(rate(`${key} flows`, counts.newFlows)),
    number(counts.flows),
  ];
  const focused = document.activeElement;
  const lines = rows.flatMap((l) => {
    const button = element("button", "", `${l.protocol} ${place(l.vip)}${l.settings?.ports ? `-${l.settings.ports[1]}` : ""}`);
    button.id = l.id;
    button.ariaExpanded = Boolean(l.backends);
    const tone = l.up === 0 || l.backendCount === 0 ? "bad" : l.up === null ? "quiet" : l.up < l.backendCount ? "wary" : "good";
    const health = text(l.up === null ? `${l.backendCount} unchecked` : `${l.up} of ${l.backendCount} up`, tone);
    const backends = (l.backends ?? []).map((b) =>
      element("tr", "backend", text(place(b)), text(b.reason, "quiet"), text(`${b.backup ? "backup, " : ""}${b.slowStartPercent ? `${b.slowStartPercent}% of ` : ""}weight ${b.weight}`),
        text(b.takesNewFlows ? "" : "no new flows", "wary"), state(b.health), ...figures(`${l.id} ${place(b)}`, b.counts)));
    const mode = l.proxyProtocol ? `${l.forwarding} with PROXY ${l.proxyProtocol}` : l.forwarding;
    return [row(text(button), text(l.instance), text(l.label), text(mode), health, ...figures(l.id, l.counts)), ...backends];
  });
  fill("listeners", ["Listener", "Instance", "Label", "Mode", "Backends"], ["Packets/s", "Bits/s", "New flows/s", "Flows"], lines, "No listeners");
  if (!focused.isConnected) byId(focused.id)?.focus();
  const found = `${matches.toLocaleString("en")} found`;
  byId("matches").textContent = matches > rows.length ? `${found}, and the first ${rows.length} shown` : found;
}

async function refresh() {
  clearTimeout(timer);
  const request = (latestRequest = fetch(`status.json?${wanted}`, { signal: AbortSignal.timeout(5 * PERIOD_MS) }));
  const snapshot = await request.then((answer) => answer.json()).catch(() => null);
  if (request !== latestRequest) return;
  timer = setTimeout(refresh, PERIOD_MS);
  byId("trouble").hidden = Boolean(snapshot);
  if (!snapshot) {
    byId("trouble").textContent = "The chassis does not answer. What follows is out of date.";
    return;
  }
  const rate = rater(snapshot.traffic.uptimeSeconds);
  drawChassis(snapshot, rate);
  drawListeners(snapshot, rate);
}

// The address keeps the view, so that it can be shared.
function want(name, value, delay) {
  if (value) wanted.set(name, value);
  else wanted.delete(name);
  history.replaceState(null, "", `#${wanted}`);
  clearTimeout(timer);
  latestRequest = null;
  timer = setTimeout(refresh, delay);
}

byId("search").value = wanted.get("search") ?? "";
byId("ailing").checked = wanted.has("ailing");
byId("search").addEventListener("input", ({ target }) => want("search", target.value, 150));
byId("ailing").addEventListener("change", ({ target }) => want("ailing", target.checked, 0));
byId("listeners").addEventListener("click", ({ target }) => {
  if (target.matches("button")) want("open", wanted.get("open") !== target.id && target.id, 0);
});
refresh();
