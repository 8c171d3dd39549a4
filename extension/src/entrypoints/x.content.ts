import { defineContentScript } from "wxt/utils/define-content-script";

import { observePosts } from "../badges/page-observer";
import { x } from "../sites/x";

export default defineContentScript({
  matches: ["https://x.com/*", "https://twitter.com/*"],
  // WXT would otherwise post a start-up message that the page's listeners can read.
  noScriptStartedPostMessage: true,
  main(script) {
    observePosts(x, script);
  },
});
