// One system's life, seen through the console. The tests run in order, and each leaves the scene for the next.
// With SCREENSHOTS set to a folder, each scene is saved there in light and dark.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { createServer } from "node:http";
import { join } from "node:path";
import { after, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { chromium } from "playwright-core";

import { TOKEN, listen, rpcctl, startProvider, startRedis, stopAll } from "./system.js";

const MARKUP = "<img/src=x/onerror=alert(1)>";
const { SCREENSHOTS, CHROMIUM } = process.env;

const browser = await chromium.launch({
  executablePath: CHROMIUM ?? execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
  args: ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"],
});
after(async () => {
  await browser.close();
  stopAll();
});

const redis = await startRedis();
const served = await rpcctl(redis.url, "console", "--interval", SCREENSHOTS ? "1s" : "200ms");
const { origin } = new URL(served.output.url);
const page = await browser.newPage({ viewport: { width: 1280, height: 720 } });
page.setDefaultTimeout(60_000);

/** @type {string[]} Script errors, dialogs, breaches of the policy and requests to anywhere else. */
const faults = [];
/** @type {Promise<string>[]} */
const received = [];
page.on("pageerror", (error) => faults.push(error.message));
page.on("dialog", (dialog) => faults.push(dialog.message()));
page.on(
  "console",
  (message) => /Content Security|Trusted/.test(message.text()) && faults.push(message.text()),
);
page.on("request", (request) => request.url().startsWith(origin) || faults.push(request.url()));
page.on("response", (response) => received.push(response.text().catch(() => "")));

/**
 * @param {string} selector
 * @param {string | RegExp} hasText
 */
const see = (selector, hasText) => page.locator(selector, { hasText }).first().waitFor();

/**
 * @param {string} name
 * @param {number} seconds How long to let the plots fill first.
 */
async function screenshot(name, seconds = 0) {
  if (!SCREENSHOTS) return;
  await page.mouse.move(0, 0);
  await sleep(seconds * 1000);
  for (const colorScheme of /** @type {const} */ (["dark", "light"])) {
    await page.emulateMedia({ colorScheme });
    await page.screenshot({ path: join(SCREENSHOTS, `${name}-${colorScheme}.png`) });
  }
}

/**
 * @param {string} method
 * @param {string} args
 * @param {string} outcome
 */
async function call(method, args, outcome) {
  await page.getByRole("button", { name: `Try ${method}` }).click();
  await page.locator("#args").fill(args);
  await page.locator("#send").click();
  await see("#outcome", outcome);
  return (await page.locator("#reply").textContent()) ?? "";
}

/** @type {Awaited<ReturnType<typeof startProvider>>[]} */
const providers = [];
const address = (/** @type {number} */ index) => providers[index]?.address ?? assert.fail("no such provider");

test("without the key the page shows nothing, and says how to get in", async () => {
  await page.goto(origin);
  await see("#problem", "lacks the console’s key");
  assert.equal(await page.locator("#registry").textContent(), "");
});

test("an empty registry is said to be empty, and the key leaves the address bar", async () => {
  await page.goto(served.output.url);
  await see("#empty", "Nothing is running yet");
  assert.equal(page.url(), `${origin}/`);
  await screenshot("empty");
});

test("providers appear by themselves, with their calls, errors and latency", async () => {
  providers.push(
    await startProvider(redis.url, [], { RPC_TAGS: "zone=a" }),
    await startProvider(redis.url, [], { RPC_TAGS: "zone=b" }),
    await startProvider(redis.url, [], { RPC_TAGS: "zone=b,canary=yes", RPC_WEIGHT: "20" }),
    await startProvider(redis.url, ["--traffic"], { RPC_TAGS: "zone=a" }),
  );
  await see("#summary", "4 healthy");
  await see("#nodes tr", new RegExp(`${address(2)}.*Shop@2.1.*canary=yeszone=b20`));
  for (const chart of ["Calls", "Errors", "Latency"]) {
    await see(`[data-chart=${chart}] b`, /[1-9]/);
    await page.locator(`[data-chart=${chart}] .stroke[d*=L]`).first().waitFor({ state: "attached" });
  }
  await screenshot("busy", 30);
});

test("a contract is shown, and a call keeps every digit", async () => {
  await page.locator("nav a", { hasText: "Shop" }).click();
  await page.getByRole("button", { name: "Methods" }).click();
  await see("#contract", "fn place(order: Order) -> Result<Receipt, ShopError>");
  await see("#contract", "Charges for an order");
  await see("#contract", "struct Order {");
  await page.locator("#send").click();
  await see("#outcome", "OK");

  const id = "340282366920938463463374607431768211455";
  const reply = await call("place", `{"order": {"id": ${id}, "item": "tea", "quantity": 2}}`, "OK");
  assert.equal(reply, `{\n  "order": ${id},\n  "cents": 500,\n  "tenant": null\n}`);
  await screenshot("call");
});

test("a failed call says whether it ran", async () => {
  assert.match(
    await call("place", '[{"id": 1, "item": "tea", "quantity": 99}]', "Ran and failed"),
    /"OutOfStock":{"left":10}/,
  );
  assert.match(await call("place", "{oops", "Did not run"), /not valid JSON: .* line 1 column 2/);
});

test("a stream is shown as it comes, and can be stopped", async () => {
  await page.locator("nav a", { hasText: "HelloService" }).click();
  assert.equal(await call("count", '{"to": 3}', "OK"), "1\n2\n3");
  assert.equal(await call("count", '{"to": 3, "pause_ms": 600000}', "Streaming"), "1");
  await page.locator("#stop").click();
  await see("#outcome", "Stopped");
  await call("count", '{"to": 1000000000000}', "the last 200 shown");
  await page.locator("#stop").click();
  await see("#outcome", "Stopped");
});

test("a drained node is marked, and can still be called by name", async () => {
  await rpcctl(redis.url, "drain", address(2));
  await see("#summary", "1 drained");
  await page.locator("#node").selectOption(address(2));
  assert.equal(await call("say_hello", '["Ada"]', address(2)), '"Hello, Ada"');
  await page.locator("#node").selectOption("");
});

test("a node that is down comes first, with the reason", async () => {
  providers[1]?.child.kill("SIGKILL");
  await page.getByRole("button", { name: "Nodes" }).click();
  await page.locator("nav a", { hasText: "Shop" }).click();
  await see("#nodes tbody tr:first-child", new RegExp(`${address(1)}.*down.*cannot connect`));
  await see("nav a", /Shop.*2\/4/);
  await screenshot("down", 10);
});

test("tags and replies stay text", async () => {
  await startProvider(redis.url, [], { RPC_TAGS: `note=${MARKUP}\u202eevil` });
  await see("#nodes .tag", `note=${MARKUP}\\u{202e}evil`);
  await page.locator("nav a", { hasText: "HelloService" }).click();
  await page.getByRole("button", { name: "Methods" }).click();
  assert.equal(await call("say_hello", JSON.stringify([MARKUP]), "OK"), `"Hello, ${MARKUP}"`);
  assert.equal(await page.locator("main img").count(), 0);
});

test("a thousand nodes are shown a page at a time, and can be filtered", async () => {
  providers[3]?.child.kill("SIGKILL");
  const many = await startProvider(redis.url, ["--nodes", "1000", "--hello-only"], { RPC_TAGS: "pool=many" });
  await page.getByRole("button", { name: "Nodes" }).click();
  await see("#range", "1–25 of 1,005 nodes");
  assert.equal(await page.locator("#nodes tbody tr").count(), 25);
  await screenshot("thousand");
  await page.getByLabel("Next page").click();
  await see("#range", "26–50 of");
  await page.getByLabel("Filter nodes").fill("zone=b canary");
  await see("#range", /^1 node$/);
  await see("#nodes tbody", address(2));
  many.child.kill("SIGKILL");
});

test("another site can neither call, read nor frame the console, even with the key", async () => {
  const site = createServer((_, response) =>
    response.setHeader("content-type", "text/html").end(`<iframe src="${origin}"></iframe>`),
  );
  const other = await browser.newPage();
  try {
    await other.goto(`http://127.0.0.1:${await listen(site)}`);
    assert.equal(await other.frameLocator("iframe").locator("nav").count(), 0);
    const key = new URL(served.output.url).hash.replace("#key=", "");
    const attempt = (/** @type {{origin: string, key: string}} */ { origin, key }) => {
      const headers = { "x-console-key": key, "content-type": "application/json" };
      const requests = [
        fetch(`${origin}/api/state`, { headers }),
        fetch(`${origin}/api/call`, { method: "POST", headers, body: "{}" }),
      ];
      return Promise.allSettled(requests).then((all) => all.map(({ status }) => status));
    };
    assert.deepEqual(await other.evaluate(attempt, { origin, key }), ["rejected", "rejected"]);
    assert.deepEqual(await page.evaluate(attempt, { origin, key }), ["fulfilled", "fulfilled"]);
  } finally {
    await other.close();
    site.close();
  }
});

test("an outage of the registry keeps the nodes on show, and the console's end is noticed", async () => {
  redis.child.kill("SIGKILL");
  await see("#status", "Registry unreachable");
  await see("#nodes tbody", address(2));
  await screenshot("outage");
  served.child.kill("SIGKILL");
  await see("#status", "Disconnected");
});

test("the page never got the token, and never went wrong", async () => {
  await page.close();
  const bodies = await Promise.all(received);
  assert.ok(bodies.some((body) => body.includes(address(0))));
  assert.ok(bodies.every((body) => !body.includes(TOKEN)));
  assert.deepEqual(faults, []);
});
