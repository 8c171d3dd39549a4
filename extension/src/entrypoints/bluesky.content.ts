import { defineContentScript } from "wxt/utils/define-content-script";

import { observePosts } from "../badges/page-observer";
import { bluesky } from "../sites/bluesky";

export default defineContentScript({
  matches: ["https://bsky.app/*"],
  // WXT would otherwise post a start-up message that the page's listeners can read.
  noScriptStartedPostMessage: true,
  main(script) {
    observePosts(bluesky, script);
  },
});
