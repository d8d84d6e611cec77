// What both pages have around their tables: the header, the notices and the search.

import { byId, element, joined, name, redraw, span } from "./dom.js";
import { counted, duration } from "./format.js";
import { noteAnswer, noteFailure, showFreshness } from "./freshness.js";
import { poll } from "./poll.js";
import { state } from "./table.js";
import { ALL, FIRST_PAGE, go, href, link, view, watchView } from "./view.js";

const TYPING_MS = 150;
const TONES = ["bad", "wary", "quiet"];
const JUST_STARTED_SECONDS = 300;

// `tone` is bad or wary for a problem, and quiet for news.
export const notice = (tone, ...words) => ({ tone, words });

// One for each condition that any row is in. `phrases` has each one's tone, and its words for one row and for more.
export const conditionNotices = (counts, noun, phrases, changes = {}) =>
  Object.entries(phrases).filter(([condition]) => counts[condition] > 0).map(([condition, [tone, one, many]]) => {
    const which = counted(counts[condition], noun);
    const subject = tone === "quiet" ? which : link({ ...ALL, ...changes, problems: "1" }, which);
    return notice(tone, subject, ` ${counts[condition] === 1 ? one : many}.`);
  });

const isProblem = ({ tone }) => tone !== "quiet";

function drawNotices(notices) {
  const sorted = notices.toSorted((a, b) => TONES.indexOf(a.tone) - TONES.indexOf(b.tone));
  if (notices.length === 0) sorted.push(notice("good", "No problems found."));
  redraw("notices", sorted.map(({ tone, words }) => element("li", tone, state(tone), span("", words))));
}

function drawTerms({ terms, ignored }) {
  const filters = ["label", "site"].filter((filter) => view().get(filter)).map((filter) =>
    span("chip", `${filter} `, name(view().get(filter)), " ", link({ ...FIRST_PAGE, [filter]: "" }, "Remove")));
  const tooMany = ignored > 0 && span("wary", `${counted(ignored, "more word")} ignored`);
  redraw("terms", [filters, joined([...terms.map(name), tooMany], " and ")]);
}

// What chooses the main table's rows.
const choice = (view) => String([...view].filter(([name]) => name !== "open" && name !== "subpage"));

// For a link from above the table, or from its end.
function revealTable() {
  const { top } = byId("browse").getBoundingClientRect();
  if (top < 0 || top > 0.7 * innerHeight) byId("browse").scrollIntoView();
}

function wireFilters(askAnew) {
  const [search, problems] = [byId("search"), byId("problems")];
  // One search is one step of the history, however many keys it takes.
  let typedView = null;
  const showView = () => {
    const words = view().get("search") ?? "";
    if (search.value !== words) search.value = words;
    problems.checked = view().has("problems");
  };
  watchView(() => {
    showView();
    byId("results").ariaBusy = "true";
    askAnew(document.activeElement === search ? TYPING_MS : 0);
  });
  search.addEventListener("input", () => {
    go(href({ ...FIRST_PAGE, search: search.value }), typedView === location.hash);
    typedView = location.hash;
  });
  search.addEventListener("change", () => (typedView = null));
  problems.addEventListener("change", () => go(href({ ...FIRST_PAGE, problems: problems.checked && "1" })));
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === search || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    search.focus();
    search.select();
  });
  showView();
}

// `parts` makes the page's parts of a snapshot. `hint` says what can be searched for.
export function start(hint, parts) {
  let drawn = null;
  function onAnswer(snapshot, asked) {
    const page = parts(snapshot);
    const uptime = duration(page.uptimeSeconds);
    const started = page.uptimeSeconds < JUST_STARTED_SECONDS && notice("quiet", `Started ${uptime} ago. Counters are from then.`);
    const notices = [...page.notices, started].filter(Boolean);
    redraw("name", page.name);
    redraw("about", [span("", `${page.about} \u00b7 `), span("", `up for ${uptime}`)]);
    drawNotices(notices);
    drawTerms(snapshot.search);
    redraw("totals", page.tiles);
    redraw("panels", page.panels);
    redraw("tabs", page.tabs);
    redraw("results", page.table, String(asked) !== String(drawn));
    byId("results").ariaBusy = "false";
    noteAnswer(page.name, notices.filter(isProblem).length);
    if (drawn ? choice(asked) !== choice(drawn) : asked.size > 0) revealTable();
    drawn = asked;
  }
  byId("search").placeholder = hint;
  wireFilters(poll({ onAnswer, onFailure: noteFailure, onTick: showFreshness }));
}
