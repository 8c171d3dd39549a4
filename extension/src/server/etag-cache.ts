// Replaces the browser's HTTP cache, which stores an ETag on disk and would return it to the server days later, as
// it would a cookie. Here an ETag is returned only while one URL is being polled, which the server can link anyway.

// Above the polling interval plus the request timeout.
const EXPIRY_MS = 10_000;

interface Entry {
  etag: string;
  body: unknown;
  expiresAt: number;
}

const entries = new Map<string, Entry>();

export function getCachedResponse(url: string): Entry | undefined {
  // Date.now() advances while the computer is suspended, unlike timers and performance.now().
  for (const [key, { expiresAt }] of entries) if (expiresAt <= Date.now()) entries.delete(key);
  return entries.get(url);
}

export function cacheResponse(url: string, etag: string, body: unknown): void {
  entries.set(url, { etag, body, expiresAt: Date.now() + EXPIRY_MS });
}
