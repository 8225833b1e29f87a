// The form that tries a call. Arguments and replies stay text here, so that no number is rounded.

import { Refused, makeCall } from "./api.js";
import { counted, duration, find, html, pill, title, update } from "./dom.js";

/** A stream may never end, so only its latest items are kept. */
const ITEMS_SHOWN = 200;
/** A browser takes seconds to lay out much more. */
const CHARACTERS_SHOWN = 200_000;
const OUTCOMES = { not_run: "Did not run", unknown: "May have run", ran: "Ran and failed" };

const form = find("call", HTMLFormElement);
const methodField = find("method", HTMLSelectElement);
const nodeField = find("node", HTMLSelectElement);
const args = find("args", HTMLTextAreaElement);
const send = find("send", HTMLButtonElement);
const stop = find("stop", HTMLButtonElement);
const outcome = find("outcome", HTMLElement);
const reply = find("reply", HTMLElement);

/** @type {import("./api.js").Service} */
let service = { service: "", version: "" };
/** @type {import("./api.js").Method[]} */
let methods = [];
/** @type {AbortController | undefined} */
let running;

/**
 * What was typed and chosen stays, for as long as the service is the same.
 * @param {import("./api.js").Service} offered
 * @param {import("./api.js").Method[]} offeredMethods
 * @param {string[]} addresses
 */
export function offerCalls(offered, offeredMethods, addresses) {
  const same = title(offered) === title(service);
  const [method, node] = same ? [methodField.value, nodeField.value] : ["", ""];
  if (!same) running?.abort();
  [service, methods] = [offered, offeredMethods];
  form.hidden = methods.length === 0;

  const option = (/** @type {string} */ value) => html("option", { value }, value);
  // A chosen node that has gone stays chosen. Otherwise its next call would quietly go to another.
  const nodes = node && !addresses.includes(node) ? [...addresses, node] : addresses;
  update(nodeField, [html("option", { value: "" }, "Any, with failover"), ...nodes.map(option)]);
  nodeField.value = node;
  update(
    methodField,
    methods.map(({ name }) => option(name)),
  );
  methodField.value = method;
  if (methodField.selectedIndex < 0) startOver(methods[0]?.name ?? "");
}

/** @param {string} name */
export function chooseMethod(name) {
  startOver(name);
  args.focus();
}

/** @param {string} name */
function startOver(name) {
  const method = methods.find((method) => method.name === name);
  running?.abort();
  setRunning(undefined);
  methodField.value = name;
  args.value = method?.sample ?? "";
  update(find("caution", HTMLElement), [
    !method?.idempotent && "This is a real call, and it is not idempotent.",
  ]);
  update(outcome, []);
  reply.hidden = true;
}

/** @param {AbortController | undefined} controller */
function setRunning(controller) {
  running = controller;
  send.disabled = Boolean(controller);
  stop.hidden = !controller;
}

async function call() {
  const controller = new AbortController();
  setRunning(controller);
  /** @type {string[]} */
  let lines = [];
  let [verdict, route, items, failed, done] = [pill("idle", "Calling…"), "", 0, false, false];
  const draw = () => {
    if (running !== controller) return;
    lines = lines.slice(-ITEMS_SHOWN);
    const count =
      items > 0 &&
      `, ${counted(items, "item")}${items > ITEMS_SHOWN ? `, the last ${ITEMS_SHOWN} shown` : ""}`;
    update(outcome, [verdict, route, count]);
    const most = Math.floor(CHARACTERS_SHOWN / lines.length);
    const cut = (/** @type {string} */ line) =>
      line.length > most ? `${line.slice(0, most)}… (rpcctl call prints it all)` : line;
    update(reply, [lines.map(cut).join("\n")]);
    reply.hidden = lines.length === 0;
    reply.scrollTop = items > 0 ? reply.scrollHeight : 0;
  };
  draw();

  let lost = pill("bad", OUTCOMES.unknown);
  try {
    const request = {
      ...service,
      method: methodField.value,
      args: args.value,
      node: nodeField.value || null,
    };
    for await (const events of makeCall(request, controller.signal)) {
      for (const event of events) {
        if (event.event === "answered") {
          const attempts = event.attempts > 1 ? `, ${event.attempts} attempts` : "";
          route = `\u2002${duration(event.seconds)}${event.node ? `, ${event.node}` : ""}${attempts}`;
        } else if (event.event === "done") {
          done = true;
          if (!failed) verdict = pill("good", "OK");
        } else {
          lines.push(event.text);
          if (event.event === "item" && ++items === 1) verdict = pill("rate", "Streaming…");
          if (event.event === "failed") [verdict, failed] = [pill("bad", OUTCOMES[event.outcome]), true];
        }
      }
      draw();
      // A stream that never pauses would otherwise leave no turn for the Stop button.
      await new Promise((resume) => setTimeout(resume, 0));
    }
  } catch (error) {
    if (controller.signal.aborted) lost = pill("warn", items > 0 ? "Stopped" : "Stopped; it may have run");
    else lines.push(error instanceof Refused ? error.message : "The connection to the console was lost.");
    if (error instanceof Refused) lost = pill("bad", OUTCOMES.not_run);
  }
  if (!done) verdict = lost;
  draw();
  if (running === controller) setRunning(undefined);
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  if (!running) void call();
});
args.addEventListener("keydown", ({ key, ctrlKey, metaKey }) => {
  if (key === "Enter" && (ctrlKey || metaKey)) form.requestSubmit();
});
methodField.addEventListener("change", () => startOver(methodField.value));
stop.addEventListener("click", () => running?.abort());
