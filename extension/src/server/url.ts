// Validation of the server address. The build configuration imports this too, so it uses no browser API.

// URL() accepts "*" in a host, which would make a permission request for one host match many.
const HOST = /^([\w.-]+|\[[0-9a-f:]+\])$/;

/** The only hosts that may use http://. services/publishing/extension_build.py has the same list. */
export const LOOPBACK_HOSTS = ["127.0.0.1", "localhost", "[::1]"];

/** Returns the base URL that routes are appended to, or null if `text` is not a valid server address. */
export function parseServer(text: string): string | null {
  if (!/^\s*https?:\/\//i.test(text) || !URL.canParse(text)) return null;
  const url = new URL(text);
  if (!HOST.test(url.hostname) || url.username || url.password || url.search || url.hash) return null;
  return url.origin + url.pathname.replace(/(?<!\/)\/+$/, "");
}

/** Whether a request to `url` would cross a network unencrypted, where it can be read and its response modified. */
export function isInsecure(url: string): boolean {
  const { protocol, hostname } = new URL(url);
  return protocol !== "https:" && !LOOPBACK_HOSTS.includes(hostname);
}

/** A match pattern without a port covers every port. */
export function getMatchPattern(server: string): string {
  const { protocol, hostname } = new URL(server);
  return `${protocol}//${hostname}/*`;
}
