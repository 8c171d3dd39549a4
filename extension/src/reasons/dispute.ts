// The dispute form is an extension page in its own window: a site's scripts can read and change any input in its DOM.

import { browser } from "wxt/browser";

import type { Level } from "../badges/levels";

export interface DisputedBadge {
  id: string;
  level: Level;
}

/** Runs in the background. The URL has a random key and not the story's id, as it enters the browser's history. */
export async function openDisputeWindow(badge: DisputedBadge): Promise<void> {
  const key = crypto.randomUUID();
  await browser.storage.session.set({ [key]: badge });
  const url = browser.runtime.getURL(`/dispute.html#${key}`);
  await browser.windows.create({ url, type: "popup", width: 480, height: 480 });
}

/** Runs in the dispute window. Returns undefined if the browser has restarted since it was opened. */
export async function loadDisputedBadge(): Promise<DisputedBadge | undefined> {
  const key = location.hash.slice(1);
  const stored = await browser.storage.session.get<Record<string, DisputedBadge>>(key);
  return stored[key];
}
