"""Synthetic pages with the DOM structure of X, Bluesky and Reddit."""

from html import escape

CONTENT_SECURITY_POLICY = "default-src 'none'; style-src 'nonce-page'"  # stricter than that of any of these sites
# The background, text, muted text and border colors of X's three themes.
THEMES = {
    "light": ("#ffffff", "#0f1419", "#536471", "#eff3f4"),
    "dim": ("#15202b", "#f7f9f9", "#8b98a5", "#38444d"),
    "dark": ("#000000", "#e7e9ea", "#71767b", "#2f3336"),
}


def render_time_link(status_id: str | int, suffix: str = "") -> str:
    return f'<a role="link" href="/harbour/status/{status_id}{suffix}"><time>2h</time></a>'


def render_post(status_id: str | int, text: str = "A post.", *, quoting: str = "", suffix: str = "") -> str:
    """Render a timeline post, whose timestamp is in the header, before any quote."""
    return _render_article(
        status_id, _render_header(render_time_link(status_id, suffix)) + _render_text(text) + quoting
    )


def render_opened_post(status_id: str | int, *, quoting: str = "") -> str:
    """Render a post's detail view, whose timestamp is in the footer, after any quote."""
    footer = f"<footer>{render_time_link(status_id)}</footer>"
    return _render_article(status_id, _render_header("") + _render_text("An opened post.") + quoting + footer)


def render_advert(*, quoting: str = "") -> str:
    """Render a promoted post, which has no timestamp."""
    return _render_article("advert", _render_header("") + _render_text("An advert.") + quoting)


def render_quote(status_id: str | int, link_html: str = "") -> str:
    content = _render_header(render_time_link(status_id)) + _render_text("A quoted post.") + link_html
    return f'<div role="link" tabindex="0">{content}</div>'


def render_short_link(url: str) -> str:
    return f'<a role="link" href="https://t.co/abc"><span>{url[:24]}</span><span hidden>{escape(url[24:])}</span>…</a>'


def render_bluesky_post(handle: str, key: str, inside: str = "", *, opened: bool = False) -> str:
    permalink = f"/profile/{handle}/post/{key}"
    text = (
        f'<div data-testid="postText">A post. <a href="/profile/{handle}/post/other">An earlier one</a></div>{inside}'
    )
    if opened:
        likes = f'<a href="{permalink}/liked-by">3 likes</a>'
        return f'<div id="post-{key}" data-testid="postThreadItem-by-{handle}">{text}{likes}</div>'
    header = f'<a role="link" href="/profile/{handle}">@{handle}</a> <a role="link" href="{permalink}">2h</a>'
    return f'<div id="post-{key}" role="link" data-testid="feedItem-by-{handle}">{header}{text}</div>'


def render_bluesky_quote(handle: str, key: str) -> str:
    return f'<div role="link"><a href="/profile/{handle}/post/{key}">2h</a> A quoted post.</div>'


def render_reddit_post(key: str, url: str = "", inside: str = "") -> str:
    """Render a custom element that, like Reddit's, displays only the children that it has a slot for."""
    permalink = f"/r/news/comments/{key}/a_title/"
    slots = '<template shadowrootmode="open"><slot name="title"></slot><slot name="media"></slot></template>'
    parts = f'<a slot="title" href="{permalink}">A title</a><div slot="media">{inside}</div>'
    link = url or f"https://www.reddit.com{permalink}"
    return (
        f'<shreddit-post id="post-{key}" permalink="{permalink}" content-href="{link}">{slots}{parts}</shreddit-post>'
    )


def render_old_reddit_thing(name: str, url: str = "/r/news") -> str:
    entry = '<p><a class="title" href="/">A title</a></p><p class="tagline">submitted <time>2 hours ago</time></p>'
    return f'<div id="post-{name}" class="thing" data-fullname="{name}" data-url="{url}">{entry}</div>'


def render_spacer(screens: int) -> str:
    return '<div class="gap"></div>' * screens


def render_document(content: str, theme: str = "light") -> str:
    background, text, muted, border = THEMES[theme]
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<title>Timeline</title>
<style nonce="page">
  html {{ color-scheme: {"light" if theme == "light" else "dark"} }}
  .gap {{ height: 100vh }}
  body {{ margin: 0; background: {background}; color: {text}; font: 15px/20px system-ui, sans-serif }}
  main {{ max-width: 600px }}
  article {{ padding: 10px 16px; border-bottom: 1px solid {border} }}
  a, .handle {{ color: {muted}; text-decoration: none }}
  [data-testid="User-Name"] {{ display: flex; align-items: baseline }}
  .handle {{ margin: 0 4px }}
  div[role="link"] {{ margin: 8px 0; padding: 8px 12px; border: 1px solid {border}; border-radius: 12px }}
</style>
<main>{content}</main>
</html>"""


def _render_article(name: str | int, content: str) -> str:
    return f'<article id="post-{name}" role="article" data-testid="tweet">{content}</article>'


def _render_header(time_html: str) -> str:
    author = '<b>Harbour News</b><a role="link" class="handle" href="/harbour">@harbour ·</a>'
    return f'<div data-testid="User-Name">{author}{time_html}</div>'


def _render_text(text: str) -> str:
    return f'<div data-testid="tweetText">{escape(text)}</div>'
