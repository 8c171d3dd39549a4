/** Creates an element with `properties` and `children`. String children become text nodes, never markup. */
export function createElement<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  properties: Partial<HTMLElementTagNameMap[Tag]> = {},
  ...children: (Node | string)[]
): HTMLElementTagNameMap[Tag] {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Creates a shadow host for `content`, which is styled by `css` and isolated from the page's style rules. */
export function createShadowHost(css: string, content: Node): HTMLElement {
  const host = createElement("span");
  host.attachShadow({ mode: "open" }).append(createElement("style", {}, css), content);
  return host;
}

/** Returns the first match of `selector`, or throws if it is not an `elementClass`. For the extension's pages. */
export function getElement<ElementType extends Element>(
  selector: string,
  elementClass: new () => ElementType,
): ElementType {
  const element = document.querySelector(selector);
  if (!(element instanceof elementClass)) throw new Error(`No ${elementClass.name} matches the selector ${selector}.`);
  return element;
}
