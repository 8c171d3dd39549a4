import levelText from "../../../services/badges/levels.json";
import type { components } from "../server/api";

export type Level = components["schemas"]["Badge"]["level"];
export type Tone = "false" | "caution" | "true" | "neutral" | "muted";

export const LEVEL_TEXT: Record<Level, { label: string; meaning: string }> = levelText;

// Only a fact-checker's "true" is green, and unverified levels never use a warning color.
export const TONES: Record<Level, Tone> = {
  checked_false: "false",
  checked_misleading: "caution",
  checked_true: "true",
  satire: "neutral",
  matches_false: "caution",
  likely_false: "caution",
  unconfirmed: "neutral",
  no_flags: "muted",
  unrated: "muted",
};

export function isLevel(value: unknown): value is Level {
  return typeof value === "string" && Object.hasOwn(LEVEL_TEXT, value);
}

export function isFlag(level: Level): boolean {
  return !["true", "muted"].includes(TONES[level]);
}
