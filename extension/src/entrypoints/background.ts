import { browser } from "wxt/browser";
import { defineBackground } from "wxt/utils/define-background";

import { openDisputeWindow } from "../reasons/dispute";
import { loadServer } from "../server/address";
import { fetchLevels, fetchReasons } from "../server/client";
import type { Message } from "../server/messages";

// The background holds only state that it can fetch again, so the browser may stop it at any time.
export default defineBackground(() => {
  browser.runtime.onMessage.addListener((message: Message, _, sendResponse) => {
    handleMessage(message).then(sendResponse, () => {
      sendResponse(null);
    });
    return true; // Keeps the message channel open for the asynchronous response.
  });
  browser.runtime.onInstalled.addListener(({ reason }) => {
    if (reason === "install") void browser.tabs.create({ url: browser.runtime.getURL("/welcome.html") });
  });
});

async function handleMessage(message: Message): Promise<unknown> {
  if (message.kind === "dispute") return openDisputeWindow(message.badge);
  const server = await loadServer();
  return message.kind === "levels" ? fetchLevels(server, message.ids) : fetchReasons(server, message.id);
}
