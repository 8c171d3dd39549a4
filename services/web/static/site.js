// Pages are rendered on the server. This script submits forms as JSON, refreshes live sections and binds shortcuts.
// It is a blocking script rather than a module, so that a key pressed just after the first paint is not lost.
"use strict";

const REFRESH_INTERVAL_MS = 5000;
const csrfToken = document.querySelector("meta[name=csrf]").content;

function showNotice(message) {
  const notice = document.querySelector("#notice");
  notice.textContent = message;
  if (message) notice.scrollIntoView({ block: "nearest" });
}

function getErrorMessage({ detail }) {
  return Array.isArray(detail) ? detail.map(({ loc, msg }) => `${loc.at(-1)}: ${msg}`).join("\n") : detail;
}

async function postJson(url, body) {
  const headers = { "Content-Type": "application/json", "X-CSRF-Token": csrfToken };
  const response = await fetch(url, { method: "POST", headers, body }).catch(() => {
    throw new Error("The server is not answering. Nothing that you typed is lost: try again.");
  });
  const result = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(getErrorMessage(result) ?? `The server answered ${response.status}.`);
  return result;
}

async function submitForm(form, submitter) {
  const { post: url, then, values = "{}" } = { ...form.dataset, ...submitter?.dataset };
  const fields = Object.fromEntries(new FormData(form, submitter));
  const result = await postJson(url, fields.file ?? JSON.stringify({ ...JSON.parse(values), ...fields }));
  if (then === "show") {
    await refreshSections("section[id]");
    showNotice(Object.entries(result).map(([name, value]) => `${name}: ${value}`).join("\n"));
  } else if (then) location.assign(then.replace(/\{(\w+)\}/, (_, name) => encodeURIComponent(result[name] ?? "")));
  else location.reload();
}

/** Reloads the elements that match `selector`, which must have ids. Skips a live section that has keyboard focus. */
async function refreshSections(selector) {
  const response = await fetch(location.href, { headers: { Accept: "text/html" } });
  if (response.redirected) return location.assign(response.url);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!response.ok) throw new Error(page.querySelector("h1")?.textContent);
  for (const section of document.querySelectorAll(selector)) {
    const hasFocus = section.matches("[data-live]") && section.querySelector(":focus-visible");
    const updatedSection = page.getElementById(section.id);
    if (updatedSection && !hasFocus && !updatedSection.isEqualNode(section)) section.replaceWith(updatedSection);
  }
}

async function pollLiveSections() {
  const liveSection = document.querySelector("[data-live]");
  if (!liveSection) return;
  await new Promise((resolve) => setTimeout(resolve, Number(liveSection.dataset.live) || REFRESH_INTERVAL_MS));
  try {
    if (!document.hidden) await refreshSections("[data-live]");
    if (document.body.classList.contains("stale")) showNotice("");
    document.body.classList.remove("stale");
  } catch (error) {
    document.body.classList.add("stale");
    showNotice(`What is shown here is out of date. ${error instanceof TypeError ? "The API is not answering." : error.message}`);
  }
  pollLiveSections();
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.dataset.post) return;
  event.preventDefault();
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  await submitForm(form, event.submitter).catch((error) => showNotice(error.message));
  form.ariaBusy = null;
});

document.addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("textarea, select, input:not([type=radio], [type=checkbox])");
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    const form = event.target.form ?? document.querySelector("#verdict");
    form?.requestSubmit(form.querySelector("button.primary"));
  } else if (event.key === "Escape") event.target.blur();
  else if (!isTyping && !event.ctrlKey && !event.metaKey && !event.altKey && !event.repeat) {
    const shortcutTarget = [...document.querySelectorAll("[data-key]")].find(({ dataset }) => dataset.key === event.key);
    if (!shortcutTarget) return;
    event.preventDefault();
    shortcutTarget.click();
    document.getElementById(shortcutTarget.dataset.focus)?.focus();
  }
});

// A story's assignment is renewed only while its page is open.
function startAssignmentRenewal() {
  const assignment = document.querySelector("[data-renew]");
  if (!assignment) return;
  const renewAssignment = () =>
    postJson(assignment.dataset.renew, assignment.dataset.values).catch((error) => showNotice(error.message));
  renewAssignment();
  setInterval(renewAssignment, 60_000);
}

document.addEventListener("DOMContentLoaded", startAssignmentRenewal);
document.addEventListener("DOMContentLoaded", pollLiveSections);
