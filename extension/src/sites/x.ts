import { getPostLinks, type Post, type Site } from "./site";

const POST_SELECTOR = '[data-testid="tweet"]';
const STATUS_PATH = /\/status\/(\d+)(?:\/history)?\/?$/;

export const x: Site = {
  name: "x",
  postSelector: POST_SELECTOR,
  postLinkSelector: 'a[href*="/status/"]',
  parsePost,
  identityAttributes: ["href", "role", "data-testid"],
};

function parsePost(element: Element): Post | undefined {
  if (element.parentElement?.closest(`[role="link"], ${POST_SELECTOR}`)) return undefined;
  const links = getPostLinks(element, POST_SELECTOR);
  // The timestamp link: in the header on a timeline, in the footer of an opened post. An advert has none.
  const anchor = links.find(
    (link) => link.origin === location.origin && STATUS_PATH.test(link.pathname) && link.querySelector("time"),
  );
  const statusId = anchor && STATUS_PATH.exec(anchor.pathname)?.[1];
  if (!statusId) return undefined;
  const externalLinks = links.filter((link) => link.origin !== location.origin);
  return { id: `x:${statusId}`, element, anchor, links: externalLinks.map(getDestinationUrl) };
}

/** Every link redirects through t.co. An inline link's text has the full URL, partly hidden; a card's does not. */
function getDestinationUrl(link: HTMLAnchorElement): string {
  return link.hostname === "t.co" ? link.textContent.replace(/…$/, "") : link.href;
}
