// An adapter for a Redlock library. One process serves many clients, and answers in any order.
import { createInterface } from "node:readline";

import { Redlock } from "@sesamecare-oss/redlock";
import { Redis } from "ioredis";

/** @typedef {{id: number, call: string, client: number, names: string[], wait_ms: number, lease_ms: number}} Request */

const RETRY_MS = 10;
const server = new Redis(process.env.LOCKBENCH_REDIS ?? "", { maxRetriesPerRequest: 1 });
server.on("error", (error) => console.error(error.message));
const redlock = new Redlock([server], { retryCount: 0, retryDelay: RETRY_MS, retryJitter: RETRY_MS / 2 });
/** @type {Map<number, import("@sesamecare-oss/redlock").Lock>} */
const held = new Map();

/** The library throws when a lock is busy or was lost. @param {Request} request @returns {Promise<unknown>} */
async function serve({ call, client, names, wait_ms, lease_ms }) {
  const lock = held.get(client);
  if (call === "acquire") return held.set(client, await redlock.acquire(names, lease_ms, { retryCount: Math.floor(wait_ms / RETRY_MS / 2) }));
  if (call === "renew") return lock && held.set(client, await lock.extend(lease_ms));
  if (call === "release") return held.delete(client) && lock?.release();
  return true;
}

for await (const line of createInterface({ input: process.stdin })) {
  /** @type {Request} */
  const request = JSON.parse(line);
  serve(request).then(Boolean, () => false).then((ok) => console.log(JSON.stringify({ id: request.id, ok })));
}
server.disconnect();
