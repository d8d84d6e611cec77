// Makes elements, and redraws by changing only what differs, so that selections, clicks and the
// focus survive. Text reaches the page only as text nodes, never as markup.

// A pointer that has moved this lately is taken to be on its way to a click.
const AIMING_MS = 1000;
let isPressed = false;
let movedAt = -Infinity;

export const byId = (id) => document.getElementById(id);

// `attributes` may be just a class. Children may be nested lists, and those that are absent are left out.
export function element(tag, attributes, ...children) {
  const isSvg = tag === "svg" || tag === "polyline";
  const made = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(typeof attributes === "string" ? { class: attributes } : attributes)) {
    if (isPresent(value)) made.setAttribute(name, value);
  }
  made.append(...children.flat(Infinity).filter(isPresent));
  return made;
}

export const span = (className, ...children) => element("span", className, children);
// A user's text within ours, whose direction it must not change.
export const name = (text) => element("bdi", "", text);
export const joined = (parts, separator) => parts.filter(isPresent).map((part, index) => [index > 0 && separator, part]);

const isPresent = (value) => value !== undefined && value !== null && value !== false && value !== "";
const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;
const hasSelection = (node) => !getSelection().isCollapsed && getSelection().containsNode(node, true);
const isAimedAt = (node) => (isPressed || performance.now() - movedAt < AIMING_MS) && node.matches(":hover");

// Rows that are in use keep their places, unless the user has just asked for others.
export function redraw(id, children, isAskedFor = false) {
  const focused = document.activeElement;
  updateChildren(byId(id), element("div", "", children), isAskedFor);
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
}

function update(node, wanted, isAskedFor) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== wanted.data) node.data = wanted.data;
    return node;
  }
  for (const attribute of node.getAttributeNames()) {
    if (!wanted.hasAttribute(attribute)) node.removeAttribute(attribute);
  }
  for (const { name, value } of wanted.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  updateChildren(node, wanted, isAskedFor);
  return node;
}

function updateChildren(parent, wanted, isAskedFor) {
  const unused = Map.groupBy(parent.childNodes, identity);
  const children = [...wanted.childNodes].map((child) => {
    const old = unused.get(identity(child))?.shift();
    return old ? update(old, child, isAskedFor) : child;
  });
  const gone = [...unused.values()].flat();
  if (parent.nodeName === "TBODY" && !isAskedFor && (hasSelection(parent) || isAimedAt(parent))) {
    gone.forEach((row) => row.classList.add("gone"));
    return;
  }
  gone.forEach((child) => child.remove());
  children.forEach((child, index) => {
    if (parent.childNodes[index] !== child) parent.insertBefore(child, parent.childNodes[index] ?? null);
  });
}

addEventListener("pointermove", ({ buttons }) => ([movedAt, isPressed] = [performance.now(), buttons === 1]));
addEventListener("pointerdown", ({ buttons }) => (isPressed = buttons === 1));
for (const end of ["pointerup", "pointercancel", "blur"]) addEventListener(end, () => (isPressed = false));
document.addEventListener("selectionchange", () => {
  byId("held").hidden = ![...document.querySelectorAll("tbody")].some(hasSelection);
});
