import { createElement, createShadowHost } from "../dom";
import css from "./badge.css?inline";
import { type Level, TONES, LEVEL_TEXT } from "./levels";

const LEVEL_ATTRIBUTE = "data-threadcred-level";

/** A badge's level and subject. For a linked article, `id` is its URL and the badge is styled differently. */
export interface BadgeData {
  id: string;
  level: Level;
  subjectType: "post" | "link";
}

const badgesByHost = new WeakMap<Element, BadgeData>();

export function createBadge(badge: BadgeData, onOpen: (badge: BadgeData) => void): HTMLElement {
  const { label, meaning } = LEVEL_TEXT[badge.level];
  const text = badge.subjectType === "link" ? `Link: ${label}` : label;
  const pill = createElement(
    "button",
    {
      type: "button",
      className: `pill ${TONES[badge.level]} ${badge.subjectType}`,
      ariaLabel: `ThreadCred: ${text}`,
      ariaHasPopup: "dialog",
      title: badge.subjectType === "link" ? `About the linked article, not this post. ${meaning}` : meaning,
    },
    text,
  );
  // Sites open a post on any click or key event inside it, so stop these from propagating.
  for (const eventType of ["keydown", "keyup", "keypress"] as const) {
    pill.addEventListener(eventType, (event) => {
      if (["Enter", " "].includes(event.key)) event.stopPropagation();
    });
  }
  pill.addEventListener("click", (event) => {
    event.stopPropagation();
    event.preventDefault();
    // Ignore synthetic clicks: a page script must not cause a story id to be sent to the server.
    if (event.isTrusted) onOpen(badge);
  });

  const host = createShadowHost(css, pill);
  host.setAttribute(LEVEL_ATTRIBUTE, badge.level);
  host.setAttribute("data-threadcred-about", badge.subjectType);
  badgesByHost.set(host, badge);
  return host;
}

/** Whether `element` displays this badge. False for a clone made by the page, which has no shadow root. */
export function isSameBadge(element: Element, { id, level, subjectType }: BadgeData): boolean {
  const badge = badgesByHost.get(element);
  return badge?.id === id && badge.level === level && badge.subjectType === subjectType;
}

export function findBadges(): Element[] {
  return [...document.querySelectorAll(`[${LEVEL_ATTRIBUTE}]`)];
}
