import type { SiteName } from "../settings";

export interface Post {
  /** The server's id for the post, such as `x:20`. */
  id: string;
  /** The post's root element, used to test whether it is near the viewport. */
  element: Element;
  /** The badge is inserted immediately after this element. */
  anchor: Element;
  /** The post's link URLs in document order, excluding those of a quoted post. */
  links: string[];
}

/** The adapter for one site's markup. */
export interface Site {
  name: SiteName;
  /** The selector of a post. */
  postSelector: string;
  /** The selector of a link to a post. URLs outlast markup, so it detects posts that `postSelector` misses. */
  postLinkSelector: string;
  /** Stateless and read-only, because sites recycle nodes. Returns undefined for a quoted post. */
  parsePost: (element: Element) => Post | undefined;
  /** Attributes whose change can turn a node into another post. */
  identityAttributes: string[];
}

/**
 * Returns the links of `post`, excluding those of a quoted post. X and Bluesky both wrap a quote in role="link".
 * Position is ambiguous: a quote follows the post's timestamp on a timeline, and precedes it in an opened post.
 */
export function getPostLinks(post: Element, selector: string): HTMLAnchorElement[] {
  return [...post.querySelectorAll<HTMLAnchorElement>("a[href]")].filter(
    (link) => link.parentElement?.closest(`[role="link"], ${selector}`) === post,
  );
}
