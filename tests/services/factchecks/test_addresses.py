from urllib.parse import quote

import pytest

from threadcred.stream import links
from threadcred.stream.addresses import get_id_from_url, list_story_ids

ARTICLE = "https://news.example/story?id=4"
SUBMISSION = "https://old.reddit.com/r/town/comments/abc1"
REDIRECTS = [
    "https://www.google.co.uk/url?sa=t&q=&url={}&usg=x",
    "https://l.facebook.com/l.php?u={}&h=AT0",
    "https://eur01.safelinks.protection.outlook.com/?url={}",
    "https://out.reddit.com/t3_abc1?url={}",
]


@pytest.mark.parametrize("redirect", REDIRECTS)
def test_redirect_resolves_to_target_and_keeps_wrapper_id(redirect):
    url = redirect.format(quote(ARTICLE, safe=""))
    assert list_story_ids(url) == [ARTICLE, links.canonicalize_url(url)]
    assert get_id_from_url(redirect.format(quote(url, safe=""))) == ARTICLE != links.canonicalize_url(url)


@pytest.mark.parametrize(
    "url",
    [
        "https://web.archive.org/web/20270105120000/https://twitter.com/ann/status/7",
        "http://web.archive.org/web/2027id_/http:/x.com/ann/status/7?s=20",
        "https://web.archive.org/web/twitter.com/ann/status/7",
        "https://archive.ph/2027.01.05-120000/https%3A%2F%2Fx.com%2Fann%2Fstatus%2F7",
    ],
)
def test_archive_url_resolves_to_original(url):
    assert get_id_from_url(url) == "x:7"


def test_other_urls_with_a_url_inside_are_not_unwrapped():
    for url in (f"https://google.com/search?q={ARTICLE}", "https://google.com/url?q=javascript:1"):
        assert list_story_ids(url) == [links.canonicalize_url(url)]


def test_a_comment_never_resolves_to_its_parent():
    for path in ("/title/def2/", "/comment/def2/?context=3", "//def2", "/title/def2.json", "/title/?comment=def2"):
        assert get_id_from_url(SUBMISSION + path) == "reddit:t1_def2"
    for path in ("", "/title/", "/title/?sort=new", "/title/#comments"):
        assert get_id_from_url(SUBMISSION + path) == "reddit:t3_abc1"
    for fragment in ("comment-12", "div-comment-12", "issuecomment-9", "post-3", "c55", "reply_a1f", "thing_t1_def2"):
        assert list_story_ids(f"{ARTICLE}#{fragment}") == [f"{ARTICLE}#{fragment}"]
        assert "reddit:t3_abc1" not in list_story_ids(f"https://web.archive.org/web/2027/{SUBMISSION}#{fragment}")
    for fragment in ("comments", "comments-section", "commentary", "top", "Echobox=1700000000"):
        assert get_id_from_url(f"{ARTICLE}#{fragment}") == ARTICLE
