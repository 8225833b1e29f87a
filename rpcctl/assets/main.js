// Follows the server's state, and shows the service that the address names.

import { Refused, getState, takeKey } from "./api.js";
import { showCharts } from "./charts.js";
import { showContract } from "./contract.js";
import { find, html, link, title, update } from "./dom.js";
import { resetNodes, showNodes } from "./nodes.js";

const POLL_MS = 500;

const serviceFilter = find("service-filter", HTMLInputElement);
const part = (/** @type {string} */ id) => find(id, HTMLElement);

/** @type {import("./api.js").Service | null} `null` for all services. */
let chosen = null;
/** @type {import("./api.js").State | null} */
let state = null;
let tab = "nodes";
/** Counts changes of address, so that an answer for an earlier one is dropped. */
let visit = 0;

async function navigate() {
  takeKey();
  const query = new URLSearchParams(location.hash.slice(1));
  const [service, version] = [query.get("service"), query.get("version")];
  chosen = service && version ? { service, version } : null;
  state = null;
  resetNodes();
  for (const mine = ++visit; mine === visit; await new Promise((resume) => setTimeout(resume, POLL_MS))) {
    if (state && document.hidden) continue;
    const answer = await getState(chosen, roundOnShow()).catch((/** @type {unknown} */ error) => ({ error }));
    if (mine !== visit) return;
    if (answer && "error" in answer) {
      disconnected(answer.error);
    } else if (answer) {
      state = answer;
      draw();
    }
  }
}

const roundOnShow = () => state?.round ?? 0;

/** @param {unknown} error */
function disconnected(error) {
  state = null;
  const text =
    error instanceof Refused
      ? "This page lacks the console’s key. Open the whole address that rpcctl console printed."
      : "The console does not answer, so this page is out of date. Is rpcctl console still running?";
  showStatus("bad", "Disconnected", text);
}

/**
 * @param {string} tone
 * @param {string} status
 * @param {string | null} problem
 */
function showStatus(tone, status, problem) {
  update(part("status"), [html("span", { class: `dot ${tone}` }, status)]);
  update(part("problem"), [problem]);
  part("problem").hidden = !problem;
  part("content").classList.toggle("stale", !state);
}

function draw() {
  if (!state) return;
  const { registry, problem, services, nodes, history } = state;
  if (problem)
    showStatus("warn", "Registry unreachable", `${problem}. These are the nodes that it last listed.`);
  else showStatus("good", "Live", null);
  update(part("registry"), [registry]);
  document.title = chosen ? `${title(chosen)} · rpcctl` : "rpcctl";
  serviceFilter.hidden = services.length < 10 && !serviceFilter.value;
  update(part("services"), [
    html("a", { href: "#", "aria-current": String(!chosen) }, "All services"),
    ...services
      .filter((one) => title(one).toLowerCase().includes(serviceFilter.value.trim().toLowerCase()))
      .map(serviceLink),
  ]);

  part("empty").hidden = nodes.length > 0;
  part("content").hidden = nodes.length === 0;
  update(part("empty-title"), [chosen ? `${title(chosen)} is not running` : "Nothing is running yet"]);
  update(part("empty-text"), [`A provider appears here as soon as it registers in ${registry}.`]);
  update(
    part("title"),
    chosen ? [chosen.service, html("span", { class: "soft" }, ` ${chosen.version}`)] : ["All services"],
  );

  const open = chosen ? tab : "nodes";
  part("tabs").hidden = !chosen;
  for (const name of ["nodes", "methods"]) {
    part(`${name}-tab`).ariaPressed = String(name === open);
    part(`${name}-panel`).hidden = name !== open;
  }
  part("charts").hidden = open !== "nodes";
  showCharts(history ?? []);
  showNodes(nodes, !chosen);
  if (chosen && open === "methods" && nodes.length > 0) void showContract(chosen, nodes);
}

/** @param {import("./api.js").Summary} summary */
function serviceLink(summary) {
  const { service, version, nodes, serving, down } = summary;
  const tone = serving === 0 ? "bad" : down > 0 ? "warn" : "good";
  const current = String(chosen !== null && title(chosen) === title(summary));
  return html(
    "a",
    {
      class: `dot ${tone}`,
      href: link(summary),
      "aria-current": current,
      title: `${title(summary)}: ${serving} of ${nodes} serving`,
    },
    html("span", { class: "name" }, service),
    html("span", { class: "soft" }, version),
    html("span", { class: "soft count" }, serving === nodes ? String(nodes) : `${serving}/${nodes}`),
  );
}

for (const name of ["nodes", "methods"]) {
  part(`${name}-tab`).addEventListener("click", () => {
    tab = name;
    draw();
  });
}
serviceFilter.addEventListener("input", draw);
addEventListener("hashchange", navigate);
void navigate();
