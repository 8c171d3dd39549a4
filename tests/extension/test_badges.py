"""Badge placement, labels and contrast."""

import json
import re

from playwright.sync_api import expect

from tests.extension import markup
from tests.extension.browser import BADGE_SELECTOR, REPOSITORY_ROOT, locate_badge, open_page, open_timeline
from tests.extension.waiting import expect_level

LEVEL_TEXT = json.loads((REPOSITORY_ROOT / "services" / "badges" / "levels.json").read_text(encoding="utf-8"))
LEVELS_BY_STATUS_ID = dict(enumerate(LEVEL_TEXT, start=1))


def parse_rgb(color: str) -> list[int]:
    match = re.fullmatch(r"rgb\((\d+), (\d+), (\d+)\)", color)
    assert match, color
    return [int(channel) for channel in match.groups()]


def compute_luminance(color: str) -> float:
    """Return the WCAG relative luminance of `color`."""
    scaled = [channel / 255 for channel in parse_rgb(color)]
    red, green, blue = (value / 12.92 if value <= 0.04045 else ((value + 0.055) / 1.055) ** 2.4 for value in scaled)
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


def test_every_level_has_a_text_label_after_the_timestamp(context, server):
    server.replace_badges(LEVELS_BY_STATUS_ID)
    page = open_timeline(context, [(status_id, "A post.") for status_id in LEVELS_BY_STATUS_ID])

    for status_id, level in LEVELS_BY_STATUS_ID.items():
        expect_level(page, status_id, level)
        pill = locate_badge(page, status_id).get_by_role("button")
        expect(pill).to_have_text(LEVEL_TEXT[level]["label"])
        expect(pill).to_have_accessible_name(f"ThreadCred: {LEVEL_TEXT[level]['label']}")
        expect(pill).to_have_attribute("title", LEVEL_TEXT[level]["meaning"])
    expect(page.locator(f"a:has(time) + {BADGE_SELECTOR}:visible")).to_have_count(len(LEVEL_TEXT))


def test_badges_have_sufficient_contrast_in_every_theme_and_unverified_levels_are_gray(context, server):
    server.replace_badges(LEVELS_BY_STATUS_ID)
    for theme in markup.THEMES:
        page = open_page(context, "".join(map(markup.render_post, LEVELS_BY_STATUS_ID)), theme=theme)
        for status_id, level in LEVELS_BY_STATUS_ID.items():
            pill = locate_badge(page, status_id).get_by_role("button")
            text, background = pill.evaluate("e => [getComputedStyle(e).color, getComputedStyle(e).backgroundColor]")

            darker, lighter = sorted([compute_luminance(text), compute_luminance(background)])
            assert (lighter + 0.05) / (darker + 0.05) >= 4.5, (theme, level)
            assert (compute_luminance(background) > 0.5) == (theme == "light"), (theme, level)
            if level in {"unconfirmed", "no_flags", "unrated"}:
                assert all(max(parse_rgb(color)) - min(parse_rgb(color)) <= 16 for color in (text, background)), (
                    theme,
                    level,
                )


def test_a_quoted_post_gets_no_badge_and_does_not_affect_the_outer_post(context, server):
    server.replace_badges({1: "no_flags", 2: "unconfirmed", 9: "checked_false"})
    quote = markup.render_quote(9)
    nested_post = f'<div role="link">{markup.render_post(9)}</div>'
    posts = [
        markup.render_post(9),
        markup.render_post(1, quoting=quote),
        markup.render_opened_post(2, quoting=quote),
        markup.render_opened_post(3, quoting=quote),
        markup.render_opened_post(4, quoting=nested_post),
        markup.render_advert(quoting=quote),
    ]
    page = open_page(context, "".join(posts))

    expect_level(page, 9, "checked_false")
    expect_level(page, 1, "no_flags")
    expect_level(page, 2, "unconfirmed")
    expect(page.locator(f"#post-2 footer {BADGE_SELECTOR}")).to_be_visible()
    assert page.locator(BADGE_SELECTOR).count() == 3


def test_an_edited_post_with_a_long_id_is_badged_on_twitter_com(context, server):
    status_id = 2**60 + 1  # More digits than a JavaScript number holds.
    server.replace_badges({status_id: "satire"})
    page = open_page(context, markup.render_post(status_id, suffix="/history"), site="twitter.com")

    expect_level(page, status_id, "satire")


def test_a_recycled_node_is_never_painted_with_its_previous_badge(context, server):
    server.replace_badges({1: "checked_false", 2: "no_flags"})
    page = open_page(context, markup.render_post(1))
    expect_level(page, 1, "checked_false")

    levels_at_next_paint = page.evaluate(
        """async badge => {
            document.querySelector("a:has(time)").href = "/harbour/status/2";
            await new Promise(requestAnimationFrame);
            return [...document.querySelectorAll(badge)].map(host => host.dataset.threadcredLevel);
        }""",
        BADGE_SELECTOR,
    )

    assert "checked_false" not in levels_at_next_paint
    expect(page.locator(BADGE_SELECTOR)).to_have_attribute("data-threadcred-level", "no_flags")


def test_dom_mutations_and_client_side_navigation_leave_one_badge_per_post(context, server):
    server.replace_badges({1: "unconfirmed", 2: "satire"})
    page = open_page(context, markup.render_post(1))
    expect_level(page, 1, "unconfirmed")

    mutations = [
        "post => post.replaceWith(post.cloneNode(true))",
        "post => post.querySelector('a:has(time)').nextElementSibling.remove()",
        "post => post.append(post.querySelector('a:has(time)'))",
    ]
    for mutation in mutations:
        page.locator("article").evaluate(mutation)
        assert page.locator(BADGE_SELECTOR).count() == 1, mutation
        assert page.locator(f"a:has(time) + {BADGE_SELECTOR}").get_by_role("button").is_visible(), mutation

    page.locator("main").evaluate(
        "(main, html) => { history.pushState(null, '', '/harbour/status/2'); main.innerHTML = html }",
        markup.render_opened_post(2) + markup.render_post(1),
    )
    expect_level(page, 2, "satire")
    expect_level(page, 1, "unconfirmed")
