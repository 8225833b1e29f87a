// The table of nodes. It holds one page of them, with those in trouble first.

import { amount, counted, duration, find, html, link, pill, title, update } from "./dom.js";

/**
 * @typedef {import("./api.js").Row} Row
 * @typedef {Row & {rows: Row[]}} Host A provider, with its row for each service.
 */

const PAGE_SIZE = 25;
/** The states, most urgent first, with their tones. */
const TONES = { down: "bad", unknown: "warn", unready: "warn", drained: "idle", healthy: "good" };
const STATES = Object.keys(TONES);

const table = find("nodes", HTMLTableElement);
const filter = find("node-filter", HTMLInputElement);
const previous = find("previous", HTMLButtonElement);
const next = find("next", HTMLButtonElement);

/** @type {Host[]} */
let hosts = [];
let withServices = true;
let page = 0;

/** @param {Row} row */
const stateOf = (row) => (row.health === "healthy" && row.drained ? "drained" : row.health);

/** @param {Row} row */
const tagsOf = (row) => Object.entries(row.tags).map(([key, value]) => `${key}=${value}`);

/**
 * @param {Row[]} rows
 * @param {boolean} ofAllServices
 */
export function showNodes(rows, ofAllServices) {
  /** @type {Map<string, Host>} */
  const byId = new Map();
  for (const row of rows) {
    const id = `${row.address} ${row.instance}`;
    const host = byId.get(id) ?? { ...row, rows: [] };
    host.rows.push(row);
    byId.set(id, host);
  }
  hosts = [...byId.values()].sort((a, b) => STATES.indexOf(stateOf(a)) - STATES.indexOf(stateOf(b)));
  withServices = ofAllServices;

  const counts = Object.entries(TONES).map(([state, tone]) => {
    const count = hosts.filter((host) => stateOf(host) === state).length;
    return count > 0 && pill(tone, `${count.toLocaleString("en")} ${state}`);
  });
  update(find("summary", HTMLElement), counts.reverse());
  draw();
}

export function resetNodes() {
  filter.value = "";
  page = 0;
}

function draw() {
  const words = filter.value.toLowerCase().split(/\s+/);
  const matching = hosts.filter((host) => {
    const text = [
      host.address,
      host.instance,
      host.health,
      stateOf(host),
      ...tagsOf(host),
      ...host.rows.map(title),
    ];
    return words.every((word) => text.some((part) => part?.toLowerCase().includes(word)));
  });
  const lastPage = Math.max(Math.ceil(matching.length / PAGE_SIZE) - 1, 0);
  page = Math.min(page, lastPage);
  const first = page * PAGE_SIZE;
  const shown = matching.slice(first, first + PAGE_SIZE);

  const range = lastPage > 0 && `${first + 1}–${first + shown.length} of `;
  update(find("range", HTMLElement), [range, counted(matching.length, "node")]);
  previous.hidden = next.hidden = lastPage === 0;
  previous.disabled = page === 0;
  next.disabled = page === lastPage;

  const heading = [
    ...["Node", "Health", withServices && "Services", "Tags"].map((name) => name && html("th", {}, name)),
    ...["Weight", "Calls/s", "Errors/s", "p99"].map((name) => html("th", { class: "number" }, name)),
  ];
  const nothing = html("tr", {}, html("td", { class: "soft", colspan: 8 }, "No node matches the filter."));
  const body = shown.length > 0 ? shown.map(tableRow) : [nothing];
  update(table, [html("thead", {}, html("tr", {}, ...heading)), html("tbody", {}, ...body)]);
}

/** @param {Host} host */
function tableRow(host) {
  const measured = host.rows.flatMap((row) => row.traffic ?? []);
  const sum = (/** @type {"calls" | "errors"} */ key) =>
    measured.length > 0 ? measured.reduce((total, traffic) => total + traffic[key], 0) : null;
  const tails = measured.flatMap((traffic) => traffic.p99 ?? []);
  const services = host.rows
    .filter((row) => row.service)
    .map((row) => html("a", { class: "tag", href: link(row) }, title(row)));
  const why = host.problem ?? (host.unmeasured && `No metrics: ${host.unmeasured}`);
  const state = stateOf(host);
  return html(
    "tr",
    { class: state },
    html("td", { class: "mono" }, host.address, host.instance && html("small", {}, host.instance)),
    html(
      "td",
      {},
      pill(TONES[state], state),
      host.drained && state !== "drained" && pill(TONES.drained, "drained"),
      why && html("small", {}, why),
    ),
    withServices && html("td", {}, ...services),
    html("td", {}, ...tagsOf(host).map((tag) => html("span", { class: "tag", title: tag }, tag))),
    html("td", { class: "number" }, String(host.weight)),
    html("td", { class: "number" }, amount(sum("calls"))),
    html("td", { class: sum("errors") ? "number toned bad" : "number" }, amount(sum("errors"))),
    html("td", { class: "number" }, duration(tails.length > 0 ? Math.max(...tails) : null)),
  );
}

/** @param {number} number */
function turnTo(number) {
  page = number;
  draw();
}

filter.addEventListener("input", () => turnTo(0));
previous.addEventListener("click", () => turnTo(page - 1));
next.addEventListener("click", () => turnTo(page + 1));
