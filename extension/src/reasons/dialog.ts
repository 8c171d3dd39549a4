import type { BadgeData } from "../badges/badge";
import { createElement, createShadowHost } from "../dom";
import dialogCss from "./dialog.css?inline";
import viewCss from "./view.css?inline";
import { loadReasons } from "./view";

const TITLES = { post: "this post", link: "the linked article" };

/** Opens the reasons dialog. It is appended to the body, as the site may recycle the post's node meanwhile. */
export function openReasons({ id, subjectType }: BadgeData): void {
  const body = createElement("div", { className: "reasons", ariaLive: "polite" }, createElement("p", {}, "Loading…"));
  const closeButton = createElement("button", { type: "button" }, "Close");
  const heading = createElement("h2", {}, `ThreadCred on ${TITLES[subjectType]}`);
  const panel = createElement(
    "div",
    { className: "panel" },
    createElement("div", { className: "top" }, heading, closeButton),
    body,
  );
  const dialog = createElement("dialog", { ariaLabel: heading.textContent }, panel);
  const host = createShadowHost(viewCss + dialogCss, dialog);
  host.setAttribute("data-threadcred-reasons", "");

  dialog.addEventListener("click", ({ target }) => {
    // The panel fills the dialog, so a click on the dialog itself is one on its backdrop.
    if (target === closeButton || target === dialog) dialog.close();
  });
  dialog.addEventListener("keydown", (event) => {
    event.stopPropagation(); // Sites have one-key shortcuts, such as to like a post.
  });
  dialog.addEventListener("close", () => {
    host.remove();
  });
  document.body.append(host);
  dialog.showModal();
  void loadReasons(id).then((nodes) => {
    body.replaceChildren(...nodes);
  });
}
