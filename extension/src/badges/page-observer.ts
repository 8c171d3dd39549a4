import { browser } from "wxt/browser";
import type { ContentScriptContext } from "wxt/utils/content-script-context";

import { getArticleId } from "../links";
import type { Post, Site } from "../sites/site";
import { type DisabledFeatures, watchSettings } from "../settings";
import type { BadgeData } from "./badge";
import { createLevelCache } from "./level-cache";
import { isFlag } from "./levels";
import { renderBadges } from "./render";

// The maximum delay before a post that scrolls into range is detected.
const SCAN_INTERVAL_MS = 250;
// In viewport heights. Prefetching this far ahead loads a badge before its post becomes visible.
const PREFETCH_MARGIN = 0.5;
// If a page has this many links to posts but no parsable post, the site's markup has changed.
const MIN_POST_LINK_COUNT = 2;

/** The page's state and post counts, as sent to the popup. */
export interface PageStatus {
  state: "off" | "unrecognized" | "working";
  seen: number;
  covered: number;
  flagged: number;
}

type Subject = Omit<BadgeData, "level">;

/** Synchronizes the page's badges with its posts and the server. Removes them when `script` is invalidated. */
export function observePosts(site: Site, script: ContentScriptContext): void {
  let disabled: DisabledFeatures = new Set([site.name]); // until the settings are read
  let levelCache = createLevelCache();

  function findPosts(): Post[] {
    if (script.signal.aborted || disabled.has(site.name)) return [];
    return [...document.querySelectorAll(site.postSelector)].flatMap((element) => {
      try {
        return site.parsePost(element) ?? [];
      } catch {
        return []; // One malformed post must not prevent badges on the others.
      }
    });
  }

  function getSubjects({ id, links }: Post): Subject[] {
    const articleId = disabled.has("links") ? undefined : links.map(getArticleId).find(Boolean);
    return [{ id, subjectType: "post" }, ...(articleId ? [{ id: articleId, subjectType: "link" } as const] : [])];
  }

  function updateBadges(posts = findPosts()): void {
    const getBadges = (post: Post): BadgeData[] =>
      getSubjects(post).flatMap((subject) => {
        const level = levelCache.getLevel(subject.id);
        return level && !disabled.has(level) ? { ...subject, level } : [];
      });
    renderBadges(posts.map((post) => ({ anchor: post.anchor, badges: getBadges(post) })));
    observer.takeRecords(); // Discard the mutations that renderBadges() caused.
  }

  async function scanPage(): Promise<void> {
    if (document.hidden) return;
    const posts = findPosts();
    const nearbySubjects = posts.filter(isNearViewport).flatMap(getSubjects);
    updateBadges(posts); // A cached level may have expired.
    if (await levelCache.refresh([...new Set(nearbySubjects.map(({ id }) => id))])) updateBadges();
  }

  function getPageStatus(): PageStatus {
    const levels = levelCache.getEntries().flatMap(([id, level]) => (id.startsWith("https:") ? [] : [level]));
    const isUnrecognized =
      findPosts().length === 0 && document.querySelectorAll(site.postLinkSelector).length >= MIN_POST_LINK_COUNT;
    return {
      state: disabled.has(site.name) ? "off" : isUnrecognized ? "unrecognized" : "working",
      seen: levels.length,
      covered: levels.filter((level) => level && level !== "unrated").length,
      flagged: levels.filter((level) => level && isFlag(level)).length,
    };
  }

  // Observers run before the next paint, so a recycled node is never painted with its previous post's badge.
  const observer = new MutationObserver(() => {
    updateBadges();
  });
  observer.observe(document.body, {
    subtree: true,
    childList: true,
    attributeFilter: site.identityAttributes,
  });
  watchSettings((updatedSettings) => {
    disabled = updatedSettings;
    levelCache = createLevelCache(); // The server address may have changed.
    updateBadges();
  });
  // Unlike window.setInterval(), this aborts the signal once the extension is disabled or updated.
  script.setInterval(() => void scanPage(), SCAN_INTERVAL_MS);
  browser.runtime.onMessage.addListener((_, __, sendResponse) => {
    sendResponse(getPageStatus());
  });
  script.signal.addEventListener("abort", () => {
    observer.disconnect();
    updateBadges();
  });
}

function isNearViewport({ element }: Post): boolean {
  const { top, bottom, height } = element.getBoundingClientRect();
  const margin = innerHeight * PREFETCH_MARGIN;
  return height > 0 && bottom > -margin && top < innerHeight + margin;
}
