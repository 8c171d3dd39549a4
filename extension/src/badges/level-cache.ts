import { MAX_BATCH_SIZE } from "../server/client";
import { requestLevels } from "../server/messages";
import type { Level } from "./levels";

// Half of the 5 seconds within which a change must be displayed; the rest allows for network latency.
const POLL_INTERVAL_MS = 2_500;
// The minimum interval between requests, which batches new posts during scrolling.
const THROTTLE_MS = 500;
// Longer than a server restart. After this, the badge may have been withdrawn on the server.
const TTL_MS = 30_000;
const MAX_ENTRIES = 500;

interface CacheEntry {
  level: Level | null;
  requestedAt: number;
  receivedAt: number;
}

export interface LevelCache {
  /** Returns the level in the latest response for `id`, or null if that response is older than TTL_MS. */
  getLevel: (id: string) => Level | null;
  /** Returns the most recently used ids with their last received levels, including expired ones. */
  getEntries: () => [string, Level | null][];
  /** Requests levels if any of `ids` is due, and returns whether it did. At most one request is in flight. */
  refresh: (ids: string[]) => Promise<boolean>;
}

export function createLevelCache(): LevelCache {
  const cache = new Map<string, CacheEntry>();
  let nextRequestAt = 0;

  function getLevel(id: string): Level | null {
    const entry = cache.get(id);
    return entry && performance.now() - entry.receivedAt < TTL_MS ? entry.level : null;
  }

  /** Returns the entry for `id`, creating it if needed, and marks it as most recently used. */
  function touchEntry(id: string): CacheEntry {
    const entry = cache.get(id) ?? { level: null, requestedAt: -Infinity, receivedAt: -Infinity };
    cache.delete(id);
    cache.set(id, entry);
    const [oldestId = id] = cache.keys();
    if (cache.size > MAX_ENTRIES) cache.delete(oldestId);
    return entry;
  }

  async function refresh(ids: string[]): Promise<boolean> {
    const now = performance.now();
    const entries = ids.map((id) => ({ id, entry: touchEntry(id) }));
    if (now < nextRequestAt || entries.every(({ entry }) => now - entry.requestedAt < POLL_INTERVAL_MS)) return false;
    // Include ids that are not yet due: an unchanged viewport then repeats one URL, which gets a 304 response.
    const batch = entries
      .sort((left, right) => left.entry.requestedAt - right.entry.requestedAt || 0)
      .slice(0, MAX_BATCH_SIZE);
    nextRequestAt = Infinity;
    const levels = await requestLevels(batch.map(({ id }) => id));
    nextRequestAt = now + THROTTLE_MS;
    batch.forEach(({ entry }, index) => {
      entry.requestedAt = now;
      if (levels) Object.assign(entry, { level: levels[index] ?? null, receivedAt: performance.now() });
    });
    return true;
  }

  return { getLevel, refresh, getEntries: () => [...cache].map(([id, { level }]) => [id, level]) };
}
