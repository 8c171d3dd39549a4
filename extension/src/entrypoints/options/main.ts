import { getElement } from "../../dom";
import { revokeUnusedAccess, requestAccess } from "../../server/access";
import { DEFAULT_SERVER, loadServer, saveServer } from "../../server/address";
import { fetchFeed } from "../../server/client";
import { isInsecure, parseServer } from "../../server/url";
import { saveDisabledFeatures, watchSettings } from "../../settings";

const INSECURE_MESSAGE =
  "A server on another computer must use https://. Over http://, anyone on the way could read and change its badges.";

const form = getElement("form", HTMLFormElement);
const controls = getElement("form fieldset", HTMLFieldSetElement);
const addressInput = getElement("#server", HTMLInputElement);
const status = getElement("output", HTMLOutputElement);
const checkboxes = [...document.querySelectorAll<HTMLInputElement>(".switches input")];

watchSettings((disabledFeatures) => {
  for (const checkbox of checkboxes) {
    checkbox.checked = !disabledFeatures.has(checkbox.value);
    checkbox.onchange = () =>
      saveDisabledFeatures(checkboxes.filter(({ checked }) => !checked).map(({ value }) => value));
  }
});

form.addEventListener("submit", (event) => {
  event.preventDefault();
  const action = event.submitter?.getAttribute("value") === "test" ? testConnection : applyServer;
  submitForm(action).catch((error: unknown) => {
    showStatus(`The browser refused: ${String(error)}`, "error");
  });
});

void loadServer().then((server) => {
  addressInput.value = server;
  controls.disabled = false;
  if (isInsecure(server)) showStatus(`This address is not being used. ${INSECURE_MESSAGE}`, "error");
});

async function submitForm(action: (server: string) => Promise<void>): Promise<void> {
  const server = parseServer(addressInput.value);
  addressInput.ariaInvalid = String(server === null || isInsecure(server));
  if (server === null) {
    showStatus(`Enter an address like ${DEFAULT_SERVER}, with no password or query.`, "error");
  } else if (isInsecure(server)) {
    showStatus(`${INSECURE_MESSAGE} Nothing was changed.`, "error");
  } else if (await requestAccess(server)) {
    addressInput.value = server;
    await action(server);
  } else {
    showStatus(`ThreadCred needs your permission to reach ${server}. Nothing was changed.`, "error");
  }
}

async function applyServer(server: string): Promise<void> {
  await saveServer(server);
  await revokeUnusedAccess(server);
  showStatus(`Saved. Badges now come from ${server}.`, "success");
}

async function testConnection(server: string): Promise<void> {
  showStatus(`Trying ${server}…`, "success");
  if (await fetchFeed(server)) showStatus(`Connected to ${server}.`, "success");
  else showStatus(`No ThreadCred server answered at ${server}.`, "error");
}

function showStatus(text: string, outcome: "success" | "error"): void {
  status.textContent = text;
  status.className = outcome;
}
