const REFRESH_INTERVAL_MS = 700;
const SHOWN_LEVELS = ["unrated", "no_flags", "unconfirmed"];
const ABSTENTION_MESSAGES = {
  too_little_evidence: "Too few people have replied",
  no_factual_claim: "It makes no factual claim",
  language_not_covered: "It is not in English",
};

const storyList = document.getElementById("stories");
const statusElement = document.getElementById("state");
const cards = new Map();

async function fetchJson(url, body) {
  const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(url, options);
  if (!response.ok) throw new Error(`${url} returned HTTP ${response.status}`);
  return response.json();
}

function createTextElement(tagName, text) {
  return Object.assign(document.createElement(tagName), { textContent: text });
}

// Assigning identical text would clear the user's selection.
function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

function renderBadge(node, level, levels) {
  node.dataset.level = level ?? "";
  node.title = levels[level]?.meaning ?? "";
  setText(node, levels[level]?.label ?? "Scoring…");
  return node;
}

function renderStory(card, story, badge, levels) {
  const isRated = badge && !badge.reason;
  renderBadge(card.querySelector(".badge"), badge?.level, levels);
  setText(card.querySelector(".count"), badge ? `${badge.comments} ${badge.comments === 1 ? "reply" : "replies"}` : "");
  setText(card.querySelector(".text"), story.text);
  setText(card.querySelector(".score-label"), ABSTENTION_MESSAGES[badge?.reason] ?? "Reads like a rumour");
  setText(card.querySelector(".probability"), isRated ? `${Math.round(100 * badge.p_rumour)}%` : "");
  card.querySelector("progress").hidden = !isRated;
  card.querySelector("progress").value = badge?.p_rumour ?? 0;
  const replies = card.querySelector(".replies");
  if (replies.textContent !== story.replies.join("")) {
    replies.replaceChildren(...story.replies.map((reply) => createTextElement("li", reply)));
  }
}

async function refreshStories(levels) {
  const stories = await fetchJson("stories");
  const ids = stories.map((story) => story.id);
  const { badges } = await fetchJson("../v1/badges", { ids });
  for (const [id, card] of cards) {
    if (!ids.includes(id)) cards.delete(id) && card.remove();
  }
  for (const story of stories.toReversed()) {
    if (!cards.has(story.id)) {
      cards.set(story.id, document.getElementById("story").content.firstElementChild.cloneNode(true));
      storyList.prepend(cards.get(story.id));
    }
    renderStory(cards.get(story.id), story, badges[story.id], levels);
  }
  setText(statusElement, stories.length ? "" : "Waiting for the first post…");
}

const levels = await fetchJson("levels.json");
for (const level of SHOWN_LEVELS) {
  const term = document.createElement("dt");
  term.append(renderBadge(Object.assign(document.createElement("span"), { className: "badge" }), level, levels));
  document.getElementById("legend").append(term, createTextElement("dd", levels[level].meaning));
}
for (;;) {
  await refreshStories(levels).catch(() => setText(statusElement, "The server is not answering. Trying again…"));
  await new Promise((resolve) => setTimeout(resolve, REFRESH_INTERVAL_MS));
}
