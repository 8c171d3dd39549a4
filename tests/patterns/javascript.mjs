// Runs the project's JavaScript for the Python tests. Each line of stdin is a JSON call; its result is one line of stdout.

import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";
import { createContext, runInContext, runInNewContext } from "node:vm";

const requireFromExtension = createRequire(new URL("../../extension/", import.meta.url));
// Wall-clock time, so far above any linear match. It only ends a test that has already failed.
const TIMEOUT_MS = 30_000;

/** Returns [line, source, flags] of each literal and each RegExp(), whose arguments may use imported JSON files. */
function findPatterns(path) {
  const ts = requireFromExtension("typescript");
  const file = ts.createSourceFile(path, readFileSync(path, "utf8"), ts.ScriptTarget.Latest, true);
  const imports = {};
  const patterns = [];
  (function visitNode(node) {
    if (ts.isImportDeclaration(node) && node.moduleSpecifier.text.endsWith(".json")) {
      imports[node.importClause.name.text] = createRequire(path)(node.moduleSpecifier.text);
    }
    const isCall = ts.isNewExpression(node) || ts.isCallExpression(node);
    if (ts.isRegularExpressionLiteral(node) || (isCall && node.expression.getText() === "RegExp")) {
      const { source, flags } = runInNewContext(node.getText(), imports, { filename: path });
      patterns.push([file.getLineAndCharacterOfPosition(node.getStart()).line + 1, source, flags]);
    }
    ts.forEachChild(node, visitNode);
  })(file);
  return patterns;
}

const context = createContext();

/** Returns the CPU seconds taken to replace the pattern's matches in `text`. */
function measurePattern(source, flags, text) {
  context.run = () => {
    const pattern = new RegExp(source, flags);
    const start = process.threadCpuUsage();
    text.replace(pattern, "");
    const { user, system } = process.threadCpuUsage(start);
    return (user + system) / 1e6;
  };
  try {
    return runInContext("run()", context, { timeout: TIMEOUT_MS });
  } catch (error) {
    if (error.code !== "ERR_SCRIPT_EXECUTION_TIMEOUT") throw error;
    return TIMEOUT_MS / 1000;
  }
}

async function canonicalizeUrls(urls) {
  const { canonicalizeUrl } = await import("../../extension/src/links.ts");
  return urls.map(canonicalizeUrl);
}

const functions = { findPatterns, measurePattern, canonicalizeUrls };
for await (const line of createInterface({ input: process.stdin })) {
  const [name, ...parameters] = JSON.parse(line);
  console.log(JSON.stringify(await functions[name](...parameters)));
}
