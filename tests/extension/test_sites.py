"""Each site's posts, and the articles that they link."""

import random

from playwright.sync_api import expect

from tests.extension import markup
from tests.extension.browser import BADGE_SELECTOR, get_badge_labels, open_page
from tests.extension.server import hash_story_id
from tests.extension.waiting import wait_until
from tests.stream.test_links import URL_VARIANTS, generate_distinct_urls, generate_random_urls
from threadcred.stream.links import canonicalize_url

ARTICLE = "https://e.org/news/a-story"
LINK = "http://www.e.org/news/a-story/?utm_source=social"


def expect_badge_labels(page, *expected):
    wait_until(page, lambda: len(get_badge_labels(page)) >= len(expected))
    assert get_badge_labels(page) == list(expected)
    expect(page.locator(f"{BADGE_SELECTOR} button:visible")).to_have_count(len(expected))


def test_x_distinguishes_article_badges_from_post_badges_and_ignores_quotes(context, server):
    server.replace_badges({1: "no_flags", ARTICLE: "checked_false"})
    link = markup.render_short_link(LINK)
    posts = (
        markup.render_post(1, quoting=link),
        markup.render_post(2, quoting=link),
        markup.render_post(3, quoting=markup.render_quote(1, link)),
    )
    link_label = "Link: Fact-checked: false"
    expect_badge_labels(
        open_page(context, "".join(posts)), ("post-1", "No flags"), ("post-1", link_label), ("post-2", link_label)
    )


def test_bluesky_posts_and_links_get_badges(context, server):
    levels = {"a": "unconfirmed", "b": "satire", "other": "checked_false"}
    server.replace_badges(
        {f"at://ann.example/app.bsky.feed.post/{key}": level for key, level in levels.items()} | {ARTICLE: "no_flags"}
    )
    quote = markup.render_bluesky_quote("ann.example", "other")
    posts = [
        markup.render_bluesky_post("ann.example", "a", f'{quote}<a href="{LINK}">A card</a>'),
        markup.render_bluesky_post("ann.example", "b", quote, opened=True),
        markup.render_bluesky_post("ann.example", "c", quote, opened=True),
        '<div data-testid="feedItem-by-odd"><a href="/profile/%/post/a">A link that cannot be read</a></div>',
    ]
    page = open_page(context, "".join(posts), site="bsky.app")
    expect_badge_labels(page, ("post-a", "Unconfirmed"), ("post-a", "Link: No flags"), ("post-b", "Satire"))


def test_new_and_old_reddit_submissions_get_badges(context, server):
    server.replace_badges({"reddit:t3_a": "unconfirmed", "reddit:t1_c": "satire", ARTICLE: "no_flags"})
    posts = markup.render_reddit_post("a", LINK) + markup.render_reddit_post(
        "b", inside=markup.render_reddit_post("a", LINK)
    )
    expect_badge_labels(
        open_page(context, posts, site="www.reddit.com"), ("post-a", "Unconfirmed"), ("post-a", "Link: No flags")
    )
    things = (
        markup.render_old_reddit_thing("t3_a")
        + markup.render_old_reddit_thing("t1_c")
        + markup.render_old_reddit_thing("t3_b", LINK)
    )
    expect_badge_labels(
        open_page(context, things, site="old.reddit.com"), ("post-t3_a", "Unconfirmed"), ("post-t3_b", "Link: No flags")
    )


def test_the_extension_and_the_server_canonicalize_urls_identically(context, server):
    urls = [*URL_VARIANTS, *random.Random(0).sample(generate_distinct_urls(), 60), *generate_random_urls(150)]
    labels = {"satire": "Link: Satire", "unconfirmed": "Link: Unconfirmed", "no_flags": "Link: No flags"}
    levels = {
        article_id: list(labels)[int(hash_story_id(article_id), 16) % 3] for article_id in map(canonicalize_url, urls)
    }
    server.replace_badges(levels)
    things = (
        markup.render_old_reddit_thing(f"t3_{index}", url.replace("&", "&amp;")) for index, url in enumerate(urls)
    )
    page = open_page(context, "".join(things), site="old.reddit.com")
    page.set_viewport_size({"width": 800, "height": 100 * len(urls)})
    expect_badge_labels(
        page, *((f"post-t3_{index}", labels[levels[canonicalize_url(url)]]) for index, url in enumerate(urls))
    )
