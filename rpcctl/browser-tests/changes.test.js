// Changes, each of which asks first and says what it will do.

import assert from "node:assert/strict";

import { MARKUP, scene } from "./scene.js";
import { kill, post } from "./system.js";

scene("nodes are drained, resumed and weighted, and only as was agreed", async (system, open) => {
  const first = await system.provider("--host shop", { RPC_TAGS: "zone=a" });
  const second = await system.provider("--host shop", { RPC_TAGS: "zone=a" });
  const tab = await open((await system.console()).url);
  const press = (/** @type {string} */ title) => tab.page.getByTitle(title, { exact: true }).click();
  const stored = async () => {
    /** @type {{address: string, drained: boolean, weight: number}[]} */
    const rows = (await system.rpcctl(["list"])).output;
    const { drained, weight } = rows.find((row) => row.address === first.address) ?? assert.fail();
    return [drained, weight];
  };

  await press(`Drain ${first.address}`);
  await tab.see("#effects", "Shop@2.1: from 50% to 0% of its calls, with 1 node in rotation.");
  await tab.click("#cancel");
  assert.deepEqual(await stored(), [false, 100]);

  // Someone else drains the other node while the dialog is open.
  await press(`Drain ${first.address}`);
  await tab.see("#effects", "from 50% to 0%");
  await system.rpcctl(["drain", second.address]);
  await tab.click("#proceed");
  await tab.see("#effects", /Nothing was done.*from 100% to 0%.*Warning: Shop@2.1 then has no node in rotation/);
  assert.deepEqual(await stored(), [false, 100]);
  await tab.agree();
  await tab.see("#done", `Drained ${first.address}.`);
  assert.deepEqual(await stored(), [true, 100]);

  await tab.page.getByLabel("Filter nodes").fill("zone=a");
  await press("Resume 2 nodes");
  await tab.agree("from 0% to 100%");
  await press(`Set the weight of ${first.address}`);
  await tab.page.locator("#confirm-value").fill("-1");
  await tab.see("#effects", "Write a whole number");
  await tab.page.locator("#confirm-value").fill("25");
  await tab.agree("from 50% to 20%");
  assert.deepEqual(await stored(), [false, 25]);
});

scene("a canary is started, seen to fail beside the others, rolled back and removed", async (system, open) => {
  await system.provider("--host payments");
  const canary = await system.provider("--host payments --fail 100 --delay 30ms", { RPC_TAGS: "track=canary" });
  const tab = await open((await system.console()).url);
  const rules = async () => (await system.rpcctl(["route", "list"])).output;
  await tab.visit("Payments", "Routing");
  await tab.page.locator("#rule-to").fill("track");
  await tab.click("#add-rule");
  await tab.see("#effects", "write it as KEY=VALUE");
  await tab.page.keyboard.press("Escape");

  await tab.page.locator("#rule-to").fill("track=canary");
  await tab.page.locator("#rule-percent").fill("20%");
  await tab.page.reload();
  await tab.click("#add-rule");
  await tab.agree(`Payments@1.0 on ${canary.address}: from 50% to 20% of its calls`);
  assert.deepEqual((await rules())[0].to, { track: "canary" });
  system.caller("storefront", "payments");
  await tab.see("#rules tr:has(.dot.bad)", /track=canaryPayments@1.0.*internal 100%.*100%[\d.]+ m?s[\d.]+ m?s/);
  await tab.see("#rules tr:has(.dot.good)", /The othersPayments@1.00%[\d.]+[\d.]+ m?s/);

  await tab.click("#rules button", "Roll back");
  await tab.agree("from 20% to 0%");
  assert.equal((await rules())[0].percent, 0);
  await tab.see("#services a.good", "Payments");

  // What the command line does only with --force, the dialog warns of.
  await tab.page.locator("#rule-to").fill("track=canry");
  await tab.click("#add-rule");
  await tab.see("#effects .bad", `${canary.address} would get its full share of all calls`);
  await tab.click("#cancel");
  await tab.click("#rules button", "Remove");
  await tab.agree("This is no rollback", "from 0% to 50%");
  assert.deepEqual(await rules(), []);

  await system.rpcctl(["route", "add", "Payments", "--to", `gone=${MARKUP}`, "--strict"]);
  await tab.see("#reasons .bad", "the routing rules leave 100% of calls with no node");
  await tab.see("#rules h2", MARKUP);
});

scene("promoting a canary warns if one quiet method fails on it, or if it is untried or gives no metrics", async (system, open) => {
  const tags = { RPC_TAGS: "track=canary" };
  const stable = await system.provider("--host payments");
  const canary = await system.provider("--host payments --fail 100", tags);
  await system.rpcctl(["route", "add", "Payments", "--to", "track=canary", "--percent", "20"]);
  const tab = await open((await system.console()).url);
  const promote = async (/** @type {string} */ warning) => {
    await tab.click("#rules button", "Percentage");
    await tab.page.locator("#confirm-value").fill("100");
    await tab.see("#effects .bad", `${warning}, which would get 100% of its calls`);
    await tab.page.keyboard.press("Enter");
    assert.equal(await tab.focused(), "proceed", "Enter in the field does not agree to a warning");
    await tab.click("#cancel");
    assert.equal((await system.rpcctl(["route", "list"])).output[0].percent, 20);
  };

  // Nine calls in ten are reads, which work on both. The rounds go on until the console has counted enough of them.
  const [write, read] = [{ method: "charge", args: [1] }, { method: "charges", args: [] }];
  const calls = [write, ...Array(9).fill(read)].map((call) => ({ service: "Payments", ...call }));
  await tab.visit("Payments", "Routing");
  const found = tab.page.locator("#rules tr.troubled", { hasText: "charge: 100% of calls fail (internal)" });
  for (let round = 0; round < 3000 && (await found.count()) === 0; round++) {
    await Promise.all([stable, canary].flatMap((node) => calls.map((call) => post(node.address, call))));
  }
  await found.waitFor();
  await tab.see("#reasons", `calls fail on ${canary.address}; charge: 100%`);
  await promote(`Payments@1.0 is failing on ${canary.address}`);

  // A new process of that build has a clean record, and has shown nothing.
  await kill(canary.child);
  const untried = await system.provider("--host payments --fail 100", tags);
  await tab.see("#rules tr", /^track=canaryPayments@1.0–/);
  await promote(`Payments@1.0 has served no call on ${untried.address}`);

  // Its successor refuses the token that everyone else has. It is not shown with the figures of the node that it replaced.
  await kill(untried.child);
  const locked = await system.provider("--host payments", { ...tags, RPC_TOKEN: "another-token" });
  await tab.see("#rules tr", /^track=canaryPayments@1.0No metrics from 1 node–/);
  await tab.see("#summary .warn", "1 unmeasured");
  await promote(`Payments@1.0 gives no metrics on ${locked.address}`);
});

scene("dead letters are read and replayed", async (system, open) => {
  await system.useRabbitMq();
  const shop = await system.provider("--host shop");
  for (const address of [MARKUP, "second", "third"]) {
    await system.rpcctl(["call", "Shop@2.1", "remind", JSON.stringify([address]), "--oneway", "--amqp"]);
  }
  const tab = await open((await system.console()).url);
  /** The page reads the queue only when it is asked to, and the broker moves letters in its own time. */
  const refreshUntil = async (/** @type {number} */ count) => {
    const wanted = tab.page.locator(`#letters h2:text-matches("^${count} dead letter")`);
    const isShown = () => wanted.waitFor({ timeout: 1000 }).then(() => true, () => false);
    for (let tries = 0; tries < 60 && !(await isShown()); tries++) await tab.click("#refresh");
    await wanted.waitFor();
  };
  await tab.click("#tabs a", "Dead letters");
  await tab.click("#queues a", "Shop@2.1");
  await tab.see("#letters h2");
  await refreshUntil(3);
  await tab.see("#letters article", `no mailbox for ${MARKUP}`);
  await tab.see("#letters article", 'remind ["second"]');

  // With no provider, a letter that is replayed waits in its queue.
  shop.child.kill("SIGTERM");
  await new Promise((ended) => shop.child.once("exit", ended));
  await tab.click("article:has-text('second') button", "Replay");
  await tab.agree("back to Shop@2.1", "will run again");
  await tab.see("#done", "Replayed 1 dead letter.");
  await refreshUntil(2);
  assert.equal(await tab.page.locator("article", { hasText: "second" }).count(), 0);
  await tab.click("button", "Replay all");
  await tab.agree("the oldest 2 dead letters");
  await refreshUntil(0);

  await system.provider("--host shop");
  await refreshUntil(3);
  await tab.page.getByLabel("Another queue").fill("orders.biling");
  await tab.click("button", "Open");
  await tab.see("#letters", "here is no queue");
});
