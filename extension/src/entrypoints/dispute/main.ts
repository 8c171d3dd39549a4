import { LEVEL_TEXT } from "../../badges/levels";
import { getElement } from "../../dom";
import { loadDisputedBadge } from "../../reasons/dispute";
import { loadServer } from "../../server/address";
import { type DisputeResult, sendDispute } from "../../server/client";

const RESULT_MESSAGES: Record<DisputeResult, string> = {
  sent: "Thank you. It has been put before the fact-checkers, and the badge stays until one has looked.",
  limited: "You have sent several lately. Please try again in an hour.",
  failed: "It could not be sent. Please try again.",
};

const subject = getElement("#subject", HTMLElement);
const form = getElement("form", HTMLFormElement);
const note = getElement("#note", HTMLTextAreaElement);
const sendButton = getElement("button", HTMLButtonElement);
const status = getElement("output", HTMLOutputElement);

void loadDisputedBadge().then((badge) => {
  if (!badge) {
    subject.textContent = "This form has expired. Click the badge again, and choose “This is wrong”.";
    return;
  }
  subject.textContent = `The badge says “${LEVEL_TEXT[badge.level].label}”.`;
  form.hidden = false;
  note.focus();
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    void submitDispute(badge.id);
  });
});

async function submitDispute(id: string): Promise<void> {
  sendButton.disabled = true;
  const result = await sendDispute(await loadServer(), id, note.value);
  status.textContent = RESULT_MESSAGES[result];
  status.classList.toggle("error", result !== "sent");
  sendButton.disabled = note.disabled = result === "sent";
}
