// Renders a badge's reasons. All strings from the server are untrusted, and are inserted as text nodes.

import { isLevel, type Level, LEVEL_TEXT } from "../badges/levels";
import { createElement } from "../dom";
import type { Reasons } from "../server/client";
import { requestReasons, requestDisputeWindow } from "../server/messages";

type Badge = Reasons["badge"];

const ABSTENTION_MESSAGES: Record<NonNullable<Badge["reason"]>, string> = {
  too_little_evidence: "There is too little of it so far: it needs some text, and replies from three people.",
  no_factual_claim: "It does not seem to make a factual claim.",
  language_not_covered: "It does not seem to be in English, the one language that is covered.",
  warnings_withdrawn: "Those who run this server have switched its automatic warnings off for now.",
};
// For each level that the model assigns, the outcome that counts as correct.
const CORRECT_OUTCOMES: Partial<Record<Level, string>> = {
  likely_false: "were false",
  unconfirmed: "were indeed unverified when they were posted. Many of those later proved true",
  no_flags: "were ordinary news, and the rest were unverified rumours",
};

/** Fetches and renders the reasons, which sends the story `id` to the server. Never rejects. */
export async function loadReasons(id: string): Promise<Node[]> {
  try {
    const reasons = await requestReasons(id);
    if (reasons && isLevel(reasons.badge.level)) return renderReasons(reasons);
  } catch {
    // The response did not match the API schema.
  }
  return [
    createElement(
      "p",
      {},
      "The reasons could not be loaded. The server may be down, or the badge may have been withdrawn.",
    ),
  ];
}

function renderReasons({ badge, history }: Reasons): Node[] {
  const { label, meaning } = LEVEL_TEXT[badge.level];
  const { sentences = [], replies = [] } = badge.evidence ?? {};
  const factCheck = badge.fact_check;
  const isModelLevel = badge.level in CORRECT_OUTCOMES;
  const scoredAt = new Date(badge.scored_at).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  return [
    createElement("p", { className: "lead" }, createElement("strong", {}, `${label}. `), meaning),
    ...(badge.reason ? [createElement("p", {}, ABSTENTION_MESSAGES[badge.reason])] : []),
    ...renderSection("The claim that was checked", renderQuotes(factCheck?.claim ? [{ text: factCheck.claim }] : [])),
    ...renderSection("Why", factCheck?.reason ? createElement("p", { dir: "auto" }, factCheck.reason) : null),
    ...renderSection("Who decided", renderAttribution(badge)),
    ...renderSection("Sentences that weighed most", renderQuotes(sentences)),
    ...renderSection("Replies that weighed most", renderQuotes(replies)),
    ...renderSection("How the score moved", isModelLevel ? renderScoreHistory(history, badge) : null),
    ...renderSection("How often this is right", isModelLevel ? renderReliability(badge) : null),
    createElement("p", { className: "small" }, `Scored ${scoredAt}, with ${formatReplyCount(badge.comments)}.`),
    createDisputeButton(badge),
  ];
}

function createDisputeButton({ id, level }: Badge): Node {
  const button = createElement("button", { type: "button" }, "This is wrong");
  button.addEventListener("click", ({ isTrusted }) => {
    if (isTrusted) void requestDisputeWindow({ id, level }); // Page scripts can dispatch clicks on this button.
  });
  return createElement("p", {}, button);
}

function renderSection(heading: string, content: Node | null): Node[] {
  return content ? [createElement("h3", {}, heading), content] : [];
}

function renderAttribution({ fact_check: factCheck, model }: Badge): Node {
  if (!factCheck) return createElement("p", {}, `An automatic model (${model}). No person has looked at this story.`);
  const url = URL.canParse(factCheck.url) ? new URL(factCheck.url) : null;
  if (!url || !["http:", "https:"].includes(url.protocol)) return createElement("p", {}, `${factCheck.publisher}.`);
  const link = createElement(
    "a",
    { href: url.href, target: "_blank", rel: "noopener noreferrer" },
    `Read the fact-check on ${url.hostname}`,
  );
  return createElement("p", {}, `${factCheck.publisher}. `, link);
}

function renderQuotes(items: { text: string }[]): Node | null {
  const rows = items.map(({ text }) => createElement("li", { dir: "auto" }, text));
  return rows.length ? createElement("ul", {}, ...rows) : null;
}

/** Renders the first score, the latest, and a sample in between. Scores from while it was unrated are omitted. */
function renderScoreHistory(history: Reasons["history"], latest: Badge): Node {
  const earlier = history.filter(({ level, comments }) => level !== "unrated" && comments !== latest.comments);
  const step = Math.ceil(earlier.length / 4);
  const rows = [...earlier.filter((_, index) => index % step === 0), latest].map(
    ({ comments, p_rumour: probability }) =>
      createElement(
        "tr",
        {},
        createElement("th", { scope: "row" }, formatReplyCount(comments)),
        createElement("td", {}, createElement("progress", { value: probability, ariaHidden: "true" })),
        createElement("td", {}, formatPercent(probability)),
      ),
  );
  return createElement(
    "table",
    {},
    createElement("caption", {}, "The chance that it was unverified when posted, after:"),
    ...rows,
  );
}

function renderReliability({ level, reliability }: Badge): Node {
  if (typeof reliability !== "number")
    return createElement("p", {}, "This has not been measured for stories like this one.");
  return createElement(
    "p",
    {},
    `Of past stories that were held back to test it, ${formatPercent(reliability)} with this badge ${CORRECT_OUTCOMES[level] ?? ""}.`,
  );
}

function formatPercent(fraction: number): string {
  return fraction.toLocaleString([], { style: "percent" });
}

function formatReplyCount(count: number): string {
  return `${count.toLocaleString()} ${count === 1 ? "reply" : "replies"}`;
}
