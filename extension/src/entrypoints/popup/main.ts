// A missing badge must not imply that a post is true, so the popup reports coverage and any failure.

import { type Browser, browser } from "wxt/browser";

import type { PageStatus } from "../../badges/page-observer";
import { LEVEL_TEXT } from "../../badges/levels";
import { getElement } from "../../dom";
import { loadReasons } from "../../reasons/view";
import "../../reasons/view.css";
import { loadServer } from "../../server/address";
import { type Feed, fetchFeed, fetchLevels } from "../../server/client";
import { isInsecure } from "../../server/url";
import { loadDisabledFeatures } from "../../settings";
import { getTabArticleId } from "./article";

const REFRESH_INTERVAL_MS = 2_500;
const STALE_MINUTES = 15;

const reasonsButton = getElement("button", HTMLButtonElement);
let articleId: string | undefined;

reasonsButton.addEventListener("click", () => {
  if (articleId)
    void loadReasons(articleId).then((nodes) => {
      getElement(".reasons", HTMLElement).replaceChildren(...nodes);
    });
});
// Queried once: the user's click covers this page, and not one that the tab navigates to while the popup is open.
void browser.tabs.query({ active: true, currentWindow: true }).then(([tab]) => pollStatus(tab));

async function pollStatus(tab: Browser.tabs.Tab | undefined): Promise<void> {
  const server = await loadServer();
  await Promise.all([showServerStatus(server), tab && showPageStatus(server, tab)]);
  setTimeout(() => void pollStatus(tab), REFRESH_INTERVAL_MS);
}

async function showServerStatus(server: string): Promise<void> {
  const error = isInsecure(server)
    ? "is not being used, as it is on another computer and not encrypted. Enter its https:// address in Options."
    : getFeedError(await fetchFeed(server));
  setStatusText(
    "#server",
    error ? `The server at ${server} ${error}` : "The server is up, and posts are coming in.",
    !!error,
  );
}

function getFeedError(feed: Feed | null): string | undefined {
  if (!feed) return "is not answering, so no badges can be shown.";
  if (!feed.working) return "has stopped scoring, so its badges may be stale.";
  if (feed.quiet_seconds === null) return "has not received any posts yet.";
  const minutes = Math.floor(feed.quiet_seconds / 60);
  return minutes < STALE_MINUTES
    ? undefined
    : `has had no new post for ${minutes.toLocaleString()} minutes, so its badges may be stale.`;
}

async function showPageStatus(server: string, tab: Browser.tabs.Tab): Promise<void> {
  const pageStatus = await browser.tabs
    .sendMessage<null, PageStatus | undefined>(tab.id ?? -1, null)
    .catch(() => undefined);
  getElement(".counts", HTMLElement).hidden = pageStatus?.state !== "working";
  const isLookupDisabled = (await loadDisabledFeatures()).has("toolbar");
  articleId = pageStatus || isLookupDisabled ? undefined : getTabArticleId(tab);
  const levels = articleId ? await fetchLevels(server, [articleId]) : null;
  const level = levels?.[0];
  reasonsButton.hidden = !level;
  if (pageStatus) showPostCounts(pageStatus);
  else if (level) setStatusText("#page", `${LEVEL_TEXT[level].label}. ${LEVEL_TEXT[level].meaning}`);
  else if (articleId)
    setStatusText("#page", levels ? "The server knows nothing of this page." : "This page could not be looked up.");
  else if (isLookupDisabled && getTabArticleId(tab))
    setStatusText("#page", "Checking articles is switched off in Options.");
  else setStatusText("#page", "ThreadCred is not looking at this page. If it is on X, Bluesky or Reddit, reload it.");
}

function showPostCounts(pageStatus: PageStatus): void {
  for (const name of ["seen", "covered", "flagged"] as const)
    setStatusText(`#${name}`, pageStatus[name].toLocaleString());
  if (pageStatus.state === "off") setStatusText("#page", "Badges are switched off for this site.");
  else if (pageStatus.state === "unrecognized")
    setStatusText("#page", "This page's layout is no longer recognised, so its posts get no badges.", true);
  else
    setStatusText(
      "#page",
      pageStatus.seen ? "Covered posts are those that the server has rated." : "No posts were found here.",
    );
}

function setStatusText(selector: string, text: string, isError = false): void {
  const element = getElement(selector, HTMLElement);
  if (element.textContent !== text) element.textContent = text; // Rewriting equal text makes a screen reader repeat it.
  element.classList.toggle("error", isError);
}
