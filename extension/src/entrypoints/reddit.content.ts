import { defineContentScript } from "wxt/utils/define-content-script";

import { observePosts } from "../badges/page-observer";
import { reddit } from "../sites/reddit";

export default defineContentScript({
  matches: ["https://reddit.com/*", "https://www.reddit.com/*", "https://old.reddit.com/*", "https://sh.reddit.com/*"],
  // WXT would otherwise post a start-up message that the page's listeners can read.
  noScriptStartedPostMessage: true,
  main(script) {
    observePosts(reddit, script);
  },
});
