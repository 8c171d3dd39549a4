import { createBadge } from "../../badges/badge";
import { LEVEL_TEXT } from "../../badges/levels";
import { getElement, createElement } from "../../dom";

const { label, meaning } = LEVEL_TEXT.unconfirmed;
const explanation = getElement("#meaning", HTMLElement);
explanation.append(createElement("b", {}, `${label}. `), meaning);
explanation.tabIndex = -1;

getElement("#time", HTMLElement).after(
  createBadge({ id: "sample", level: "unconfirmed", subjectType: "post" }, () => {
    explanation.focus();
  }),
);
getElement("#legend", HTMLElement).append(
  ...Object.values(LEVEL_TEXT).flatMap((text) => [
    createElement("dt", {}, text.label),
    createElement("dd", {}, text.meaning),
  ]),
);
