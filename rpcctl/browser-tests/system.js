// Real processes for the browser tests: Redis, providers and the console. All of them listen on loopback.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";

export const TOKEN = "a-token-that-no-page-may-see";
const BUILT = process.env.RPCCTL_BUILD_DIR ?? "../target/debug";

/** @type {Set<import("node:child_process").ChildProcess>} */
const children = new Set();

export function stopAll() {
  children.forEach((child) => child.kill("SIGKILL"));
}
process.on("exit", stopAll);

/**
 * Starts a program, and waits for the first line that `ready` matches.
 * @param {string} program
 * @param {string[]} args
 * @param {Record<string, string>} variables
 * @param {RegExp} ready
 */
async function start(program, args, variables, ready) {
  const env = { PATH: process.env.PATH, ...variables };
  const child = spawn(program, args, { env, stdio: ["ignore", "pipe", "inherit"] });
  children.add(child);
  await once(child, "spawn");
  for await (const line of createInterface(child.stdout)) {
    if (ready.test(line)) {
      setImmediate(() => child.stdout.resume());
      return { child, line };
    }
  }
  throw new Error(`${program} ended before it was ready`);
}

/** @param {import("node:net").Server} server */
export async function listen(server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  return /** @type {import("node:net").AddressInfo} */ (server.address()).port;
}

export async function startRedis() {
  const placeholder = createServer();
  const port = await listen(placeholder);
  await once(placeholder.close(), "close");
  const args = [
    "--bind",
    "127.0.0.1",
    "--port",
    String(port),
    "--save",
    "",
    "--dir",
    tmpdir(),
    "--dbfilename",
    `none-${port}`,
  ];
  const { child } = await start(process.env.REDIS_SERVER ?? "redis-server", args, {}, /Ready to accept/);
  // A long lease keeps a killed provider listed for the whole test.
  return { child, url: `redis://127.0.0.1:${port}?lease=5m` };
}

/**
 * @param {string} registry
 * @param {string[]} args
 * @param {Record<string, string>} variables
 */
export async function startProvider(registry, args, variables = {}) {
  const all = { RPC_REGISTRY: registry, RPC_TOKEN: TOKEN, ...variables };
  const { child, line } = await start(join(BUILT, "examples/playground"), args, all, /:\d+$/);
  return { child, address: line };
}

/**
 * Runs rpcctl until it prints its first line of JSON.
 * @param {string} registry
 * @param {string[]} args
 */
export async function rpcctl(registry, ...args) {
  const variables = { RPC_REGISTRY: registry, RPC_TOKEN: TOKEN, RPC_CONNECT_TIMEOUT: "10s" };
  const { child, line } = await start(join(BUILT, "rpcctl"), [...args, "--json"], variables, /^[[{]/);
  return { child, output: JSON.parse(line) };
}
