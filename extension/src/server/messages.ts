// Messages to the background script, as a content script can neither reach the server nor open a window.

import { browser } from "wxt/browser";

import type { Level } from "../badges/levels";
import type { DisputedBadge } from "../reasons/dispute";
import type { Reasons } from "./client";

export type Message =
  { kind: "levels"; ids: string[] } | { kind: "reasons"; id: string } | { kind: "dispute"; badge: DisputedBadge };

/** Returns null if the server or the background does not respond. No function in this module rejects. */
export function requestLevels(ids: string[]): Promise<(Level | null)[] | null> {
  return sendToBackground({ kind: "levels", ids });
}

export function requestReasons(id: string): Promise<Reasons | null> {
  return sendToBackground({ kind: "reasons", id });
}

export async function requestDisputeWindow(badge: DisputedBadge): Promise<void> {
  await sendToBackground({ kind: "dispute", badge });
}

async function sendToBackground<Result>(message: Message): Promise<Result | null> {
  try {
    return (await browser.runtime.sendMessage<Message, Result | undefined>(message)) ?? null;
  } catch {
    // The browser may stop the background in mid-request. The next message starts it again.
    return null;
  }
}
