import { getPostLinks, type Post, type Site } from "./site";

const POST_SELECTOR = '[data-testid^="feedItem-by-"], [data-testid^="postThreadItem-by-"]';
const POST_PATH = /^\/profile\/([^/]+)\/post\/([^/]+)(\/(?:quotes|liked-by|reposted-by))?\/?$/;

export const bluesky: Site = {
  name: "bluesky",
  postSelector: POST_SELECTOR,
  postLinkSelector: 'a[href^="/profile/"][href*="/post/"]',
  parsePost,
  identityAttributes: ["href", "role", "data-testid"],
};

function parsePost(element: Element): Post | undefined {
  if (element.parentElement?.closest(POST_SELECTOR)) return undefined;
  const author = element
    .getAttribute("data-testid")
    ?.replace(/^.*?-by-/, "")
    .toLowerCase();
  const links = getPostLinks(element, POST_SELECTOR);
  const candidates = links.flatMap((anchor) => {
    const [, account = "", recordKey, listSuffix] =
      (anchor.origin === location.origin ? POST_PATH.exec(anchor.pathname) : null) ?? [];
    // An account with no valid handle is identified by its DID.
    const actor = decodeURIComponent(account).toLowerCase();
    const isByAuthor = (actor === author || actor.startsWith("did:")) && !anchor.closest('[data-testid="postText"]');
    return recordKey && isByAuthor ? { anchor, id: `at://${actor}/app.bsky.feed.post/${recordKey}`, listSuffix } : [];
  });
  // An opened post has no link to itself, only to its likes, reposts and quotes.
  const permalink = candidates.findLast(({ listSuffix }) => listSuffix) ?? candidates[0];
  const externalLinks = links.filter((link) => link.origin !== location.origin);
  return (
    permalink && { id: permalink.id, element, anchor: permalink.anchor, links: externalLinks.map((link) => link.href) }
  );
}
