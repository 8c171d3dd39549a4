import { browser } from "wxt/browser";

import { parseServer } from "./url";

declare const PRESET_SERVER: string; // set by the build
export const DEFAULT_SERVER = PRESET_SERVER;

export async function loadServer(): Promise<string> {
  const { server } = await browser.storage.local.get("server");
  return (typeof server === "string" ? parseServer(server) : null) ?? DEFAULT_SERVER;
}

export async function saveServer(server: string): Promise<void> {
  await browser.storage.local.set({ server });
}
