import { openReasons } from "../reasons/dialog";
import { createBadge, findBadges, type BadgeData, isSameBadge } from "./badge";

export interface BadgePlacement {
  anchor: Element;
  badges: BadgeData[];
}

/**
 * Renders exactly the given badges after each anchor, and removes all others. It does not mutate a DOM that is
 * already up to date, so it is safe to call from a MutationObserver.
 */
export function renderBadges(placements: BadgePlacement[]): void {
  const staleHosts = new Set(findBadges());
  for (const { anchor, badges } of placements) {
    let previous = anchor;
    for (const badge of badges) {
      let next = previous.nextElementSibling;
      if (!next || !isSameBadge(next, badge)) {
        const replaced = next;
        next = createBadge(badge, openReasons);
        if (anchor.slot) next.slot = anchor.slot; // A custom element renders only the children that it has a slot for.
        previous.after(next);
        // Preserve keyboard focus when a focused badge is replaced.
        if (replaced && staleHosts.has(replaced) && replaced === document.activeElement)
          next.shadowRoot?.querySelector("button")?.focus({ preventScroll: true });
      }
      staleHosts.delete(next);
      previous = next;
    }
  }
  for (const host of staleHosts) host.remove();
}
