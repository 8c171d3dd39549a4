import type { Post, Site } from "./site";

// Matches the new and the old layout. Only submissions are stories.
const POST_SELECTOR = 'shreddit-post, .thing[data-fullname^="t3_"]';
// In order of preference.
const ANCHOR_SELECTORS = ["faceplate-timeago", ".tagline time", '[slot="title"]', "a.title", "*"];

export const reddit: Site = {
  name: "reddit",
  postSelector: POST_SELECTOR,
  postLinkSelector: 'a[href*="/comments/"]',
  parsePost,
  identityAttributes: ["permalink", "content-href", "data-fullname", "data-url"],
};

function parsePost(element: Element): Post | undefined {
  if (element.parentElement?.closest(POST_SELECTOR)) return undefined; // the original inside a crosspost
  const submissionId = /\/comments\/(\w+)/.exec(element.getAttribute("permalink") ?? "")?.[1];
  const fullname = submissionId ? `t3_${submissionId}` : element.getAttribute("data-fullname");
  const link = element.getAttribute("content-href") ?? element.getAttribute("data-url");
  const anchor = findAnchor(element);
  return fullname && anchor ? { id: `reddit:${fullname}`, element, anchor, links: link ? [link] : [] } : undefined;
}

function findAnchor(post: Element): Element | undefined {
  for (const selector of ANCHOR_SELECTORS) {
    const candidate = post.querySelector(selector);
    if (candidate?.closest(POST_SELECTOR) === post) return candidate;
  }
  return undefined;
}
