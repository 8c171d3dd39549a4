import type { Browser } from "wxt/browser";

import { getArticleId } from "../../links";

const PRIVATE_HOST = /^[^.]*$|\.(local|internal|lan|home\.arpa)$|^(10|192\.168|172\.(1[6-9]|2\d|3[01]))\.[\d.]+$/;

/**
 * Returns the tab's article id, or undefined for a home page, a private network address or a private window. The
 * browser sets `url` only after a click on the toolbar button, which grants `activeTab`.
 */
export function getTabArticleId({ url, incognito }: Browser.tabs.Tab): string | undefined {
  const id = incognito ? undefined : getArticleId(url ?? "");
  if (id === undefined) return undefined;
  const { hostname, href, origin } = new URL(id);
  return PRIVATE_HOST.test(hostname) || href === `${origin}/` ? undefined : id;
}
