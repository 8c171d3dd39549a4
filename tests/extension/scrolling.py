"""Scroll a synthetic timeline that recycles its nodes, as X does, and measure the extension's behavior."""

from typing import NamedTuple

from tests.extension import markup
from tests.extension.browser import BADGE_SELECTOR, open_page

LEVELS = ("unconfirmed", "no_flags", "satire", None)
NODE_COUNT = 12

# On each frame, the top node is recycled as the next post at the bottom. Every badge is checked just before paint.
SCROLL_SCRIPT = """async ([from, to, levels, badge]) => {
    const main = document.querySelector("main"), result = {mismatches: [], badgeCount: 0};
    for (let id = from; id < to; id++) {
        const node = main.firstElementChild;
        node.querySelector("a:has(time)").href = `/harbour/status/${id}`;
        main.append(node);
        // Pause every 100 posts, as a user would.
        for (let frames = id % 100 ? 1 : 45; frames > 0; frames--) {
            await new Promise(requestAnimationFrame);
            for (const post of main.children) {
                const number = post.querySelector("a:has(time)").pathname.split("/").pop();
                const shown = [...post.querySelectorAll(badge)].map(host => host.dataset.threadcredLevel);
                const expected = levels[number % levels.length];
                if (shown.length && shown.join() != expected) result.mismatches.push([number, shown]);
                if (frames == 1) result.badgeCount += shown.length;
            }
        }
    }
    return result;
}"""


class ScrollResult(NamedTuple):
    mismatches: list
    badge_count: int
    request_count: int
    script_ms: float  # the content script's time per post
    heap_growth: int  # bytes, over the last two thirds
    node_growth: int


def scroll_timeline(context, server, post_count):
    server.replace_badges({n: level for n in range(post_count) if (level := LEVELS[n % len(LEVELS)])})
    page = open_page(context, "".join(map(markup.render_post, range(NODE_COUNT))))
    devtools = context.new_cdp_session(page)

    def measure_memory():
        devtools.send("HeapProfiler.collectGarbage")
        return devtools.send("Runtime.getHeapUsage")["usedSize"], devtools.send("Memory.getDOMCounters")["nodes"]

    devtools.send("Profiler.enable")
    devtools.send("Profiler.start")
    first = page.evaluate(SCROLL_SCRIPT, [NODE_COUNT, post_count // 3, LEVELS, BADGE_SELECTOR])
    profile = devtools.send("Profiler.stop")["profile"]
    devtools.send("Profiler.disable")
    before = measure_memory()
    rest = page.evaluate(SCROLL_SCRIPT, [post_count // 3, post_count, LEVELS, BADGE_SELECTOR])
    growth = (after - earlier for after, earlier in zip(measure_memory(), before, strict=True))
    script_ms = _sum_extension_ms(profile) / (post_count // 3 - NODE_COUNT)
    return ScrollResult(
        first["mismatches"] + rest["mismatches"],
        first["badgeCount"] + rest["badgeCount"],
        len(server.requests),
        script_ms,
        *growth,
    )


def _sum_extension_ms(profile):
    """Return the milliseconds that `profile` spent in the extension's scripts and the browser functions they call."""
    nodes, extension_ids = {node["id"]: node for node in profile["nodes"]}, set()
    pending_ids = [node["id"] for node in nodes.values() if node["callFrame"]["url"].startswith("chrome-extension:")]
    while pending_ids:
        extension_ids.add(id_ := pending_ids.pop())
        pending_ids += [child for child in nodes[id_].get("children", ()) if child not in extension_ids]
    return (
        sum(delta for id_, delta in zip(profile["samples"], profile["timeDeltas"], strict=True) if id_ in extension_ids)
        / 1000
    )
