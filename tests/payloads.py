"""Synthetic payloads in each platform's format. A time is given in seconds after START."""

from datetime import timedelta

from tests.samples import START
from threadcred.stream.readers.platforms.x_ids import SNOWFLAKE_EPOCH

POST_COLLECTION = "app.bsky.feed.post"


def format_time(offset_seconds=0):
    return (START + timedelta(seconds=offset_seconds)).isoformat().replace("+00:00", "Z")


def make_snowflake(offset_seconds):
    return str((START + timedelta(seconds=offset_seconds) - SNOWFLAKE_EPOCH) // timedelta(milliseconds=1) << 22)


def make_x_post(offset_seconds, text="hello", reply_to=None, author="7", **fields):
    """Build an X API v2 post whose id is `make_snowflake(offset_seconds)`. `reply_to` is its root's offset."""
    post_fields = {
        "id": make_snowflake(offset_seconds),
        "text": text,
        "created_at": format_time(offset_seconds),
        "author_id": author,
    }
    links = {"conversation_id": make_snowflake(offset_seconds if reply_to is None else reply_to)}
    if reply_to is not None:
        links["referenced_tweets"] = [{"type": "replied_to", "id": make_snowflake(reply_to)}]
    return post_fields | links | {"edit_history_tweet_ids": [post_fields["id"]]} | fields


def make_post_uri(account, record_key):
    return f"at://did:plc:{account}/{POST_COLLECTION}/{record_key}"


def make_post_frame(account, record_key, text=None, root=None, offset_seconds=0, **record):
    """Build a Jetstream version 1 frame. If `text` is None, it is a deletion."""
    commit = {"operation": "delete" if text is None else "create", "collection": POST_COLLECTION, "rkey": record_key}
    if text is not None:
        reply = {"reply": {"root": {"uri": root}, "parent": {"uri": root}}} if root else {}
        commit["record"] = (
            {"$type": POST_COLLECTION, "text": text, "createdAt": format_time(offset_seconds)} | reply | record
        )
    return {
        "did": f"did:plc:{account}",
        "time_us": int(START.timestamp() + offset_seconds) * 10**6,
        "kind": "commit",
        "commit": commit,
    }


def make_notice_frame(account, kind, offset_seconds=0, **fields):
    """Build an `account`, `identity` or `sync` event in Jetstream's version 1 format."""
    did = f"did:plc:{account}"
    return {
        "did": did,
        "time_us": make_post_frame(account, "", offset_seconds=offset_seconds)["time_us"],
        "kind": kind,
        kind: {"did": did} | fields,
    }


def make_profile_frame(account, *labels, offset_seconds=0):
    result = make_post_frame(account, "self", offset_seconds=offset_seconds)
    record = {"labels": {"values": [{"val": label} for label in labels]}} if labels else {}
    result["commit"] |= {"operation": "update", "collection": "app.bsky.actor.profile", "record": record}
    return result


def to_jetstream_v2(v1_frame):
    time, kind = format_time(v1_frame["time_us"] // 10**6 - START.timestamp()), v1_frame["kind"]
    payload = {
        "$type": f"network.bsky.jetstream.subscribeEvents#{kind}",
        "seq": 1,
        "did": v1_frame["did"],
        "time": time,
    }
    return {
        "$type": "message",
        "payload": payload | (v1_frame["commit"] if kind == "commit" else {kind: v1_frame[kind]}),
    }


def make_batch_result(post, reason):
    return {"id": post["id"], "action": "delete", "created_at": post["created_at"], "reason": reason}


def make_mastodon_status(number, content="<p>hello</p>", reply_to=None, **fields):
    """Build a Mastodon status from a remote server, so its `uri` does not contain its local id."""
    return {
        "id": str(number),
        "uri": f"https://far.example/users/u{number}/statuses/{number + 5000}",
        "url": f"https://far.example/@u{number}/{number + 5000}",
        "created_at": format_time(number),
        "in_reply_to_id": reply_to and str(reply_to),
        "visibility": "public",
        "content": content,
        "account": {"id": "1", "url": f"https://far.example/@u{number}", "followers_count": 4},
    } | fields


def make_reddit_thing(id_, kind="t1", **fields):
    return {
        "kind": kind,
        "data": {"id": id_, "author": "ann", "created_utc": START.timestamp(), "edited": False} | fields,
    }


def make_reddit_listing(*children):
    return {"kind": "Listing", "data": {"children": list(children)}}
