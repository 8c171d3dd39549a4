import { browser } from "wxt/browser";

import { getMatchPattern } from "./url";

/** Call this before any `await` in a click handler: the browser prompts only during a user gesture. */
export async function requestAccess(server: string): Promise<boolean> {
  const pattern = getMatchPattern(server);
  return isBuiltIn(pattern) || browser.permissions.request({ origins: [pattern] });
}

/** Revokes every host permission, except that of `server`, that was granted for an earlier address or a connection test. */
export async function revokeUnusedAccess(server: string): Promise<void> {
  const { origins = [] } = await browser.permissions.getAll();
  const unusedOrigins = origins.filter((pattern) => pattern !== getMatchPattern(server) && !isBuiltIn(pattern));
  if (unusedOrigins.length > 0) await browser.permissions.remove({ origins: unusedOrigins });
}

/** The browser lists the content scripts' sites among the granted origins, and refuses to remove them. */
function isBuiltIn(pattern: string): boolean {
  const manifest = browser.runtime.getManifest();
  const requiredHosts = (manifest.host_permissions ?? []) as string[];
  const sites = manifest.content_scripts?.flatMap((script) => script.matches ?? []) ?? [];
  return [...requiredHosts, ...sites].includes(pattern);
}
