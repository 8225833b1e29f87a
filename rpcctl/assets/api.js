// Requests to the console's server, and the types of its answers.

/**
 * @typedef {{service: string, version: string}} Service
 * @typedef {{calls: number, errors: number, p50: number | null, p99: number | null}} Traffic
 * @typedef {{time: number, traffic: Traffic | null}} Point
 * @typedef {Service & {nodes: number, serving: number, down: number}} Summary
 * @typedef {Service & {
 *   address: string, instance: string | null, weight: number, tags: Record<string, string>, drained: boolean,
 *   health: "healthy" | "unready" | "down" | "unknown", problem: string | null,
 *   traffic: Traffic | null, unmeasured: string | null,
 * }} Row
 * @typedef {{
 *   round: number, registry: string, problem: string | null, services: Summary[], nodes: Row[], history: Point[] | null,
 * }} State
 * @typedef {{name: string, doc?: string, signature: string, sample: string, idempotent: boolean, input?: object}} Method
 * @typedef {{
 *   nodes: string[], changes: {path: string, description: string}[], doc: string, methods: Method[], definitions: string[],
 * }} Build
 * @typedef {{builds: Build[], unreachable: {address: string, problem: string}[]}} Description
 * @typedef {{event: "answered", node: string | null, attempts: number, seconds: number}
 *   | {event: "value" | "item", text: string}
 *   | {event: "failed", outcome: "not_run" | "unknown" | "ran", text: string}
 *   | {event: "done"}} CallEvent
 */

/** The server answered, and did not take the request. */
export class Refused extends Error {}

/** Moves the key from the address to this origin's storage, where other tabs find it and no screen shows it. */
export function takeKey() {
  const key = /^#key=([0-9a-f]+)$/.exec(location.hash)?.[1];
  if (key) {
    localStorage.setItem("key", key);
    history.replaceState(null, "", location.pathname);
  }
}

/**
 * @param {string} path
 * @param {RequestInit} options
 */
async function request(path, options) {
  const headers = { "x-console-key": localStorage.getItem("key") ?? "", "content-type": "application/json" };
  const response = await fetch(path, { ...options, headers });
  if (!response.ok) throw new Refused((await response.text()).trim());
  return response;
}

/**
 * @param {Service | null} service
 * @param {number} after The round that is on show.
 * @returns {Promise<State | null>} `null` if there is no later round yet.
 */
export async function getState(service, after) {
  const query = new URLSearchParams({ ...service, after: String(after) });
  const response = await request(`api/state?${query}`, { signal: AbortSignal.timeout(10_000) });
  return response.status === 204 ? null : response.json();
}

/**
 * @param {Service} service
 * @returns {Promise<Description>}
 */
export async function getContract(service) {
  return (await request(`api/contract?${new URLSearchParams(service)}`, {})).json();
}

/**
 * Makes a call, and gives its events in batches as they come.
 * @param {Service & {method: string, args: string, node: string | null}} call
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<CallEvent[]>}
 */
export async function* makeCall(call, signal) {
  const response = await request("api/call", { method: "POST", body: JSON.stringify(call), signal });
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let chunk = await reader?.read(); chunk?.value !== undefined; chunk = await reader?.read()) {
    const lines = chunk.value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop() ?? "";
    yield lines.map((line) => JSON.parse(line));
  }
}
