"""Synthetic events."""

import json
import random
from datetime import UTC, datetime, timedelta

import msgspec
from msgspec.structs import replace

from threadcred.stream.events import Article, Author, Delete, DeleteAuthor, Post

START = datetime(2024, 5, 1, tzinfo=UTC)
WORDS = "bridge mayor closed source fake police river really confirmed sorry photo who says wow no yes storm".split()  # noqa: SIM905


def make_post(id_, parent=None, *, text=None, offset_seconds=0, author=None, root=None, **fields):
    """Make a post that was created `offset_seconds` after START."""
    author = Author(author) if isinstance(author, str) else author
    text = f"post {id_}" if text is None else text
    return Post(id_, text, START + timedelta(seconds=offset_seconds), parent, root, author, **fields)


def make_thread(root_id, reply_count, *, start=0):
    """Make a root and `reply_count` replies, one second apart, each with a distinct author and text."""
    events = [
        make_post(
            root_id,
            text="The bridge has been closed after an explosion. Police gave no reason.",
            offset_seconds=start,
            author=f"{root_id}-op",
        )
    ]
    for n in range(1, reply_count + 1):
        events.append(make_post(f"{root_id}-{n}", root_id, offset_seconds=start + n, author=f"{root_id}-user{n}"))
    return events


def generate_mixed_events(seed, size=120):
    """Generate events with every order-sensitive case: ties, floods, orphans, cycles, edits, moves and deletions."""
    rng = random.Random(seed)
    authors = [f"u{n}" for n in range(max(4, size // 8))]

    def make_text():
        sentences = (" ".join(rng.choices(WORDS, k=rng.randint(1, 6))) for _ in range(rng.randint(1, 3)))
        return "share this" if rng.random() < 0.1 else ". ".join(map(str.capitalize, sentences))

    def make_author():
        followers = rng.choice([None, 0, 40, 10**6])
        return None if rng.random() < 0.1 else Author(rng.choice(authors), followers, 10, None, followers == 40)

    posts, root_by_id = [], {}
    for n in range(size):
        offset_seconds = rng.choice([rng.randrange(50), rng.randrange(3 * 86400)])
        parent = None if n < 3 or rng.random() < 0.03 else rng.choice(posts).id
        root_by_id[f"p{n}"] = root_by_id.get(parent, f"p{n}")
        root = root_by_id[parent] if parent and rng.random() < 0.4 else None
        if root and n % 7 == 0:
            root = parent  # often a reply
        if parent and rng.random() < 0.04:
            parent = "never-sent"
        posts.append(
            make_post(f"p{n}", parent, text=make_text(), offset_seconds=offset_seconds, author=make_author(), root=root)
        )

    events = [*posts, make_post("loop-a", "loop-b"), make_post("loop-b", "loop-a"), Delete("never-seen")]
    events += [
        make_post("loop-c", root="loop-d"),
        make_post("loop-d", root="loop-c"),
        make_post("below-loop", root="loop-a"),
    ]
    for original in rng.choices(posts, k=size // 8) + rng.choices(posts[:3], k=2):
        other_id = rng.choice([candidate.id for candidate in posts if candidate is not original])
        change = rng.choice(
            [
                {"text": make_text()},
                {"text": make_text()},
                {"likes": 5},
                {"author": make_author()},
                {"created_at": original.created_at + timedelta(seconds=7)},
                {"parent_id": other_id, "root_id": None},
                {"parent_id": None, "root_id": None},
            ]
        )
        events.append(replace(original, updated_at=rng.choice([None, START + timedelta(days=5)]), **change))
    events += [Delete(original.id) for original in rng.sample(posts, size // 15)]
    return [*events, DeleteAuthor(rng.choice(authors))]


def generate_linked_events(seed, size=120):
    """Generate the events of `generate_mixed_events`, with article links and aliases added to the posts."""
    rng = random.Random(seed)
    urls = [f"https://news.example/{name}" for name in ("a", "b", "deleted", "never-sent")]

    def choose_id_or_alias(id_):
        return f"{id_}-alias" if id_ and id_ in aliased_ids and rng.random() < 0.6 else id_

    aliased_ids = {f"p{n}" for n in range(size) if n < 2 or rng.random() < 0.2}
    events = []
    for event in generate_mixed_events(seed, size):
        if isinstance(event, Post):
            post_urls = [rng.choice(urls[: rng.choice([1, 4])]) + rng.choice(["", "/?utm_source=x"])]
            aliases = [f"{event.id}-alias"] if event.id in aliased_ids else None
            event = replace(
                event,
                parent_id=choose_id_or_alias(event.parent_id),
                root_id=choose_id_or_alias(event.root_id),
                urls=post_urls,
                aliases=aliases,
            )
        events.append(Delete(choose_id_or_alias(event.delete)) if isinstance(event, Delete) else event)
    # Enough article links by one account, and with one text, to exceed both flood limits and fall below them again.
    shares = [
        make_post(
            f"s{n}",
            text=f"Look {n % 2 and n}",
            offset_seconds=n,
            author=f"sharer{n if n % 3 == 0 else 0}",
            urls=urls[:1],
        )
        for n in range(rng.randint(5, 32))
    ]
    events += [*shares, *(Delete(share.id) for share in rng.sample(shares, 4)), make_post("p1-alias", text="A copy")]
    articles = [
        Article(url, f"The mayor closed bridge {n}. Police say no.", "Bridge") for url in urls[:3] for n in "12"
    ]
    return [*events, *articles, Delete("http://www.news.example/deleted")]


def duplicate_and_shuffle(events, seed):
    return random.Random(seed).sample(events * 2, 2 * len(events))


def split_into_batches(events, seed, max_size=25):
    rng, start = random.Random(seed), 0
    while start < len(events):
        yield events[start : (start := start + rng.randint(1, max_size))]


def write_events(path, events):
    path.write_bytes(b"".join(msgspec.json.encode(event) + b"\n" for event in events))
    return path


def make_tweet(id_, text="hello", reply_to=None, **fields):
    """Make a Twitter v1.1 payload."""
    return {
        "id": id_,
        "id_str": str(id_),
        "text": text,
        "created_at": "Wed May 01 00:00:00 +0000 2024",
        "in_reply_to_status_id_str": reply_to and str(reply_to),
        "user": {"id_str": str(id_ % 1000), "followers_count": 12, "friends_count": 3, "verified": False},
    } | fields


def write_pheme_thread(directory, source, reactions=(), annotation=None, source_directory="source-tweets"):
    directory = directory / source["id_str"]
    for name, tweets in ((source_directory, [source]), ("reactions", reactions)):
        (directory / name).mkdir(parents=True)
        for payload in tweets:
            (directory / name / f"{payload['id_str']}.json").write_text(json.dumps(payload))
    if annotation:
        (directory / "annotation.json").write_text(json.dumps(annotation))
    return directory
