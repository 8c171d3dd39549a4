// The features that a user can disable. All are enabled by default.

import { browser } from "wxt/browser";

export type SiteName = "x" | "bluesky" | "reddit";
/** Site names, level names, "toolbar" and "links". Stored under the key "off". */
export type DisabledFeatures = ReadonlySet<string>;

export async function loadDisabledFeatures(): Promise<DisabledFeatures> {
  const { off } = await browser.storage.local.get("off");
  return new Set(Array.isArray(off) ? off.map(String) : []);
}

export async function saveDisabledFeatures(features: string[]): Promise<void> {
  await browser.storage.local.set({ off: features });
}

/** Calls `listener` with the current settings, and again after any feature or the server address changes. */
export function watchSettings(listener: (disabled: DisabledFeatures) => void): void {
  const notifyListener = (): void => void loadDisabledFeatures().then(listener);
  browser.storage.local.onChanged.addListener(notifyListener);
  notifyListener();
}
