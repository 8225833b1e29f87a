// A service's methods and types, and how its nodes differ.

import { getContract } from "./api.js";
import { chooseMethod, offerCalls } from "./call.js";
import { counted, find, html, pill, title, update } from "./dom.js";

/** @typedef {import("./api.js").Description} Description */

const panel = find("contract", HTMLElement);

/** The service on show. */
let shown = "";
/** The service and nodes that the latest request was for. Only a change of nodes can change a contract. */
let asked = "";
let busy = false;

/**
 * @param {import("./api.js").Service} service
 * @param {import("./api.js").Row[]} rows
 */
export async function showContract(service, rows) {
  const name = title(service);
  if (shown !== name) {
    [shown, asked, busy] = [name, "", false];
    update(panel, [html("p", { class: "soft" }, "Asking the nodes…")]);
    offerCalls(service, [], []);
  }
  const wanted = [name, ...rows.map((row) => `${row.address} ${row.instance} ${row.health}`)].join();
  if (asked === wanted || busy) return;
  [asked, busy] = [wanted, true];
  const description = await getContract(service).catch(() => null);
  if (asked !== wanted) return;
  busy = false;
  if (!description) {
    asked = "";
    return;
  }
  const all = description.builds.flatMap((build, index) =>
    build.methods.map((method) => ({ method, index })),
  );
  const methods = firstOfEach(all, ({ method }) => method.signature);
  const definitions = new Set(description.builds.flatMap((build) => build.definitions));
  const doc = description.builds[0]?.doc;
  update(panel, [
    ...notices(description),
    doc && docText(doc),
    ...methods.map(methodCard),
    definitions.size > 0 &&
      html("div", { class: "card" }, html("h2", {}, "Types"), html("pre", {}, [...definitions].join("\n\n"))),
  ]);
  const callable = all.map(({ method }) => method).filter((method) => !method.input);
  offerCalls(
    service,
    firstOfEach(callable, (method) => method.name),
    [...new Set(rows.map((row) => row.address))],
  );
}

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T) => string} key
 */
function firstOfEach(items, key) {
  const seen = new Set();
  return items.filter((item) => !seen.has(key(item)) && seen.add(key(item)));
}

/** @param {Description} description */
function notices({ builds, unreachable }) {
  const lines = builds.map(({ nodes, changes }, index) =>
    html(
      "li",
      {},
      `Build ${index + 1}: ${nodes.slice(0, 3).join(", ")}${nodes.length > 3 ? ` and ${nodes.length - 3} more` : ""}`,
      html("ul", {}, ...changes.map(({ path, description }) => html("li", {}, `${path}: ${description}`))),
    ),
  );
  const [silent] = unreachable;
  return [
    builds.length > 1 &&
      html("div", { class: "notice warn" }, "The nodes of this version differ.", html("ul", {}, ...lines)),
    silent &&
      html(
        "p",
        { class: "notice warn" },
        `No contract from ${counted(unreachable.length, "node")}. ${silent.address}: ${silent.problem}`,
      ),
  ];
}

/** @param {{method: import("./api.js").Method, index: number}} found */
function methodCard({ method, index }) {
  return html(
    "div",
    { class: "card" },
    html(
      "div",
      { class: "heading" },
      html("h2", {}, method.name),
      index > 0 && pill("warn", `in build ${index + 1}`),
      !method.input &&
        html("button", { type: "button", value: method.name, "aria-label": `Try ${method.name}` }, "Try"),
    ),
    method.doc && docText(method.doc),
    signatureText(method.signature),
  );
}

/**
 * A doc comment as it was written, but for `code`.
 * @param {string} doc
 */
function docText(doc) {
  const parts = doc.split(/`([^`\n]+)`/).map((part, index) => (index % 2 ? html("code", {}, part) : part));
  return html("p", { class: "doc" }, ...parts);
}

/**
 * A signature with its flags on a line of their own, which wraps between arguments.
 * @param {string} signature
 */
function signatureText(signature) {
  const [, flags, rest = signature] = /^(#\[rpc\(.*?\)\] )(fn .*)$/.exec(signature) ?? [];
  const parts = rest.split(/(?<=, )(?=#|\w+: )|(?=-> )/).map((part) => html("span", {}, part));
  return html("pre", { class: "signature" }, flags && html("span", { class: "soft" }, flags), ...parts);
}

panel.addEventListener("click", ({ target }) => {
  if (target instanceof HTMLButtonElement) chooseMethod(target.value);
});
