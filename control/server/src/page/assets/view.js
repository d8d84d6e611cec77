// The view is in the page's address and nowhere else, so links, reloads and Back all agree.

import { element } from "./dom.js";

// Whatever changes the rows starts again from their first page.
export const FIRST_PAGE = { page: "", subpage: "" };
// Leaves nothing of the last view that could hide what a link is to show.
export const ALL = { ...FIRST_PAGE, search: "", problems: "", label: "", site: "", sort: "", open: "" };

let onChange;

export function view() {
  const view = new URLSearchParams(location.hash.slice(1));
  // `ailing` is the first release's name for it.
  const isOn = ["problems", "ailing"].some((name) => ![null, "", "0", "false"].includes(view.get(name)));
  view.delete("ailing");
  if (isOn) view.set("problems", "1");
  else view.delete("problems");
  return view;
}

export function href(changes) {
  const next = view();
  for (const [name, value] of Object.entries(changes)) {
    if (value) next.set(name, value);
    else next.delete(name);
  }
  // Addresses stay readable where a link is pasted.
  return `#${next.toString().replace(/%3A|%2F/g, decodeURIComponent)}`;
}

export const link = (changes, ...children) => element("a", { href: href(changes) }, children);

export function go(address, replaces = false) {
  if (address === (location.hash || "#")) return;
  history[replaces ? "replaceState" : "pushState"](null, "", address);
  onChange();
}

export function watchView(callback) {
  onChange = callback;
  addEventListener("hashchange", callback);
  // The browser's own handling would scroll to the top for an empty view.
  addEventListener("click", (event) => {
    const address = event.target.closest("a[href^='#']")?.getAttribute("href");
    if (!address || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(address);
  });
}
