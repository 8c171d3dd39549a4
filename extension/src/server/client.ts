// The only network calls. They never run in a content script, which is bound by the page's CORS rules.

import { isLevel, type Level } from "../badges/levels";
import type { components } from "./api";
import { cacheResponse, getCachedResponse } from "./etag-cache";
import { isInsecure } from "./url";

export type Reasons = components["schemas"]["Reasons"];
export type Feed = components["schemas"]["Feed"];
export type DisputeResult = "sent" | "limited" | "failed";
type Bucket = components["schemas"]["Bucket"];

const TIMEOUT_MS = 4_000;
const PREFIX_LENGTH = 3;
export const MAX_BATCH_SIZE = 64;

/**
 * Returns the level of each of `ids`, or null for an id with no badge. Only a short prefix of each id's hash is sent.
 * Returns null instead of an array if the request fails or the response is malformed.
 */
export async function fetchLevels(server: string, ids: string[]): Promise<(Level | null)[] | null> {
  const hashes = await Promise.all(ids.map(hashId));
  // Sorted, so that the order of posts is not disclosed and the same posts give the same ETag.
  const prefixes = [...new Set(hashes.map((hash) => hash.slice(0, PREFIX_LENGTH)))].sort();
  const levels: unknown = (await fetchBucket(`${server}/v1/buckets/${prefixes.join()}`).catch(() => null))?.levels;
  if (typeof levels !== "object" || levels === null) return null;
  return hashes.map((hash) => {
    const level = (levels as Record<string, unknown>)[hash];
    return isLevel(level) ? level : null;
  });
}

/** Sends the story `id` to the server, so call it only in response to a trusted user event. */
export function fetchReasons(server: string, id: string): Promise<Partial<Reasons> | null> {
  return fetchJson<Reasons>(`${server}/v1/reasons`, buildPostRequest({ id }));
}

export async function sendDispute(server: string, id: string, note: string): Promise<DisputeResult> {
  const response = await sendRequest(`${server}/v1/disputes`, buildPostRequest({ id, note })).catch(() => null);
  return response?.ok ? "sent" : response?.status === 429 ? "limited" : "failed";
}

export async function fetchFeed(server: string): Promise<Feed | null> {
  const feed = await fetchJson<Feed>(`${server}/v1/feed`);
  return typeof feed?.working === "boolean"
    ? { working: feed.working, quiet_seconds: feed.quiet_seconds ?? null }
    : null;
}

async function fetchBucket(url: string): Promise<Partial<Bucket> | null> {
  const cached = getCachedResponse(url);
  const response = await sendRequest(url, { headers: cached ? { "If-None-Match": cached.etag } : {} });
  const body: unknown = response.ok ? await response.json() : response.status === 304 ? cached?.body : null;
  const etag = response.headers.get("ETag");
  if (body && etag) cacheResponse(url, etag, body);
  return body ?? null;
}

async function hashId(id: string): Promise<string> {
  const digest = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(id));
  return Array.from(new Uint8Array(digest), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

function buildPostRequest(body: object): RequestInit {
  return { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
}

async function fetchJson<ResponseBody>(url: string, request: RequestInit = {}): Promise<Partial<ResponseBody> | null> {
  try {
    const response = await sendRequest(url, request);
    return response.ok ? ((await response.json()) as Partial<ResponseBody> | null) : null;
  } catch {
    return null;
  }
}

async function sendRequest(url: string, request: RequestInit): Promise<Response> {
  // The options page refuses such an address, but one may have been stored by version 0.1.
  if (isInsecure(url)) throw new Error(`A remote server must use https://, not ${url}.`);
  return fetch(url, {
    ...request,
    credentials: "omit",
    referrerPolicy: "no-referrer",
    // Contact only the server that the user configured.
    redirect: "error",
    // The HTTP cache would send back validators that can identify this browser.
    cache: "no-store",
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
}
