// An article's id is its canonical URL. This implements the same algorithm as stream/links.py, with the same patterns.

import rules from "../../stream/links.json" with { type: "json" };

const TRACKING_PARAMETER = new RegExp(`^(${rules.tracking.join("|")})$`, "i");
const IGNORED_PARAMETER = new RegExp(`^(${rules.noise})$`, "i");
const AMP_CACHE = new RegExp(rules.amp_cache);
const EDITION_PREFIX = new RegExp(rules.edition);
const AMP_PREFIX = new RegExp(rules.amp_prefix);
const REVERSED_AMP_SUFFIX = new RegExp(rules.reversed_amp_suffix);
const ESCAPE = new RegExp(rules.escape, "g");
const SOCIAL_URL = new RegExp(rules.social);

export function canonicalizeUrl(url: string): string | null {
  if (url.length > rules.max_spelling || !URL.canParse(url)) return null;
  const parts = new URL(url);
  if (!["http:", "https:"].includes(parts.protocol)) return null;
  const hostAndPath = parts.host + parts.pathname;
  if (AMP_CACHE.test(hostAndPath)) {
    const originUrl = hostAndPath.replace(AMP_CACHE, "");
    return AMP_CACHE.test(originUrl) ? null : canonicalizeUrl(`https://${originUrl}${parts.search}`);
  }
  const host = parts.host
    .replace(/:443$/, "")
    .replace(/(?<!\.)\.+$/, "")
    .replace(EDITION_PREFIX, "");
  const path = removeAmpMarkers(normalizeEscapes(parts.pathname).replace(/(?<!\/)\/+$/, ""));
  const parameters = normalizeEscapes(parts.search.slice(1))
    .split("&")
    .filter((pair) => !isIgnoredParameter(pair, host))
    .sort(
      (left, right) =>
        Number(getParameterName(left) > getParameterName(right)) -
        Number(getParameterName(left) < getParameterName(right)),
    );
  const route = /^#[!/]./.test(parts.hash) ? parts.hash : "";
  const canonicalUrl = `https://${host}${path || "/"}${parameters.length ? "?" : ""}${parameters.join("&")}${route}`;
  return host && canonicalUrl.length <= rules.max_bytes ? canonicalUrl : null;
}

/** Returns the article id for `url`, or undefined if it is invalid or on a social platform's own domain. */
export function getArticleId(url: string): string | undefined {
  const canonicalUrl = canonicalizeUrl(url);
  return canonicalUrl === null || SOCIAL_URL.test(canonicalUrl) ? undefined : canonicalUrl;
}

function removeAmpMarkers(path: string): string {
  const prefixLength = AMP_PREFIX.exec(path)?.[0].length ?? 0;
  return reverseText(reverseText(path).replace(REVERSED_AMP_SUFFIX, "$1")).slice(prefixLength);
}

function reverseText(text: string): string {
  return Array.from(text).reverse().join("");
}

function isIgnoredParameter(pair: string, host: string): boolean {
  const isMobile = ["m=0", "m=1"].includes(pair) && host.includes(".blogspot.");
  return isMobile || IGNORED_PARAMETER.test(pair) || TRACKING_PARAMETER.test(getParameterName(pair));
}

function getParameterName(pair: string): string {
  return pair.replace(/=.*/, "");
}

function normalizeEscapes(component: string): string {
  return component.replace(ESCAPE, (match) => {
    const code = match.length === 1 ? match.charCodeAt(0) : parseInt(match.slice(1), 16);
    const character = String.fromCharCode(code);
    return /[\w.~-]/.test(character) ? character : `%${code.toString(16).toUpperCase().padStart(2, "0")}`;
  });
}
