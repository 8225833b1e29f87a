// Building and updating elements, and writing numbers. Text only ever becomes a text node.

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @template {Element} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
export function find(id, type) {
  const element = document.getElementById(id);
  if (element instanceof type) return element;
  throw new TypeError(`the page has no ${type.name} #${id}`);
}

/**
 * Escapes the characters that would hide or reorder the text around them, as the terminal's commands do.
 * @param {string} text
 */
export function printable(text) {
  return text.replace(
    /(?![\n\t])[\p{Cc}\u2028-\u202e\u2066-\u2069]/gu,
    (c) => `\\u{${c.charCodeAt(0).toString(16)}}`,
  );
}

/** @param {Child[]} children */
function asNodes(children) {
  return children.flatMap((child) =>
    !child ? [] : typeof child === "string" ? new Text(printable(child)) : child,
  );
}

/**
 * @param {string} namespace
 * @returns {(tag: string, attributes?: Record<string, string | number>, ...children: Child[]) => Element}
 */
function maker(namespace) {
  return (tag, attributes = {}, ...children) => {
    const element = document.createElementNS(namespace, tag);
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
    element.append(...asNodes(children));
    return element;
  };
}

export const html = maker("http://www.w3.org/1999/xhtml");
export const svg = maker("http://www.w3.org/2000/svg");

/**
 * Gives `parent` these children, and keeps what is already right, so that focus and selection outlast an update.
 * @param {Node} parent
 * @param {Child[]} children
 */
export function update(parent, children) {
  const wanted = asNodes(children);
  const present = [...parent.childNodes];
  wanted.forEach((node, index) => {
    const old = present[index];
    if (!old) parent.appendChild(node);
    else if (old.cloneNode().isEqualNode(node.cloneNode())) update(old, [...node.childNodes]);
    else old.replaceWith(node);
  });
  present.slice(wanted.length).forEach((old) => old.remove());
}

/**
 * @param {string} tone
 * @param {string} text
 */
export const pill = (tone, text) => html("span", { class: `pill ${tone}` }, text);

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number | null | undefined} value */
export function amount(value) {
  if (typeof value !== "number") return "–";
  return compact.format(value < 1 ? Math.ceil(value * 100) / 100 : Math.round(value * 10) / 10);
}

/** @param {number | null | undefined} seconds */
export function duration(seconds) {
  if (typeof seconds !== "number") return "–";
  if (seconds === 0) return "0";
  if (seconds < 0.0009995) return `${amount(seconds * 1e6)} µs`;
  return seconds < 0.9995 ? `${amount(seconds * 1e3)} ms` : `${amount(seconds)} s`;
}

/**
 * @param {number} count
 * @param {string} noun
 */
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** @param {import("./api.js").Service} service */
export const title = ({ service, version }) => `${service}@${version}`;

/** @param {import("./api.js").Service} service */
export const link = ({ service, version }) => `#${new URLSearchParams({ service, version })}`;
