import { defineConfig } from "wxt";

import { getMatchPattern, isInsecure, LOOPBACK_HOSTS, parseServer } from "./src/server/url";

// The first release with CSS light-dark(), which lets a badge follow the page's theme.
const MIN_CHROME_VERSION = "123";
// The first release that shows users an extension's data collection permissions.
const MIN_FIREFOX_VERSION = "142.0";

const presetServer = process.env.THREADCRED_SERVER;
const server = parseServer(presetServer ?? "http://127.0.0.1:8000");
if (server === null || isInsecure(server)) {
  throw new Error(
    `THREADCRED_SERVER must look like https://badges.example.org, with no password or query. http:// is allowed only for ${LOOPBACK_HOSTS.join(", ")}.`,
  );
}
const requiredHosts = presetServer ? [getMatchPattern(server)] : ["http://127.0.0.1/*", "http://localhost/*"];
const optionalHosts = ["https://*/*", ...LOOPBACK_HOSTS.map((host) => `http://${host}/*`)];

export default defineConfig({
  srcDir: "src",
  outDir: "dist",
  outDirTemplate: "{{browser}}",
  imports: false,
  manifestVersion: 3,
  manifest: ({ browser }) => ({
    name: "ThreadCred",
    description: "Shows a small credibility badge beside posts on X, Bluesky and Reddit, and for news articles.",
    permissions: ["storage", "activeTab"],
    host_permissions: requiredHosts,
    // Never granted in full: the options page requests only the host that the user enters.
    optional_host_permissions: optionalHosts.filter((pattern) => !requiredHosts.includes(pattern)),
    // Firefox's default policy would upgrade http:// requests to https://.
    content_security_policy: { extension_pages: "script-src 'self'; object-src 'self'" },
    ...(browser === "firefox"
      ? {
          browser_specific_settings: {
            gecko: {
              id: `threadcred@${new URL(server).hostname.replace(/[^\w.-]/g, "")}`,
              strict_min_version: MIN_FIREFOX_VERSION,
              // Hash prefixes of the posts on screen, and the id or URL of a story whose reasons the user opens.
              data_collection_permissions: { required: ["browsingActivity"] },
            },
          },
        }
      : { minimum_chrome_version: MIN_CHROME_VERSION }),
  }),
  vite: () => ({
    build: { target: `chrome${MIN_CHROME_VERSION}` },
    define: { PRESET_SERVER: JSON.stringify(server) },
  }),
  zip: { artifactTemplate: "threadcred-{{browser}}.zip", zipSources: false },
});
