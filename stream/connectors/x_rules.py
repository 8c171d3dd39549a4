"""Translate a watch and its followed threads to the query syntax of X's filtered stream and search."""

import re
from collections.abc import Collection, Iterable

from threadcred.stream.connectors.watch import Watch

MAX_RULE_LENGTH, MAX_QUERY_LENGTH = 1024, 512
# A rule with this many active threads is not rebuilt, so 10,000 threads take under 800 of X's 1,000 rules.
MIN_THREADS_TO_KEEP_RULE = 13
MAX_THREADS = 10_000

_THREAD_PATTERN = re.compile(r"conversation_id:(\d+)")


def build_watch_rules(watch: Watch, max_length: int) -> list[str]:
    """Build rules of up to `max_length` characters for `watch`, whose accounts must be author ids.

    Reposts are excluded: X bills them, and they are not stories.
    """
    terms = [
        *map(_quote_phrase, watch.words),
        *(f"#{tag}" for tag in watch.hashtags),
        *(f"from:{account.removeprefix('x:')}" for account in watch.accounts),
        *(f"url:{_quote_phrase(domain)}" for domain in watch.domains),
    ]
    return [f"({rule}) -is:retweet" for rule in _pack_terms(terms, max_length - len("() -is:retweet"))]


def build_thread_rules(thread_ids: Iterable[str], max_length: int) -> list[str]:
    return _pack_terms([f"conversation_id:{thread_id}" for thread_id in sorted(thread_ids)], max_length)


def extract_thread_ids(rules: Iterable[str]) -> set[str]:
    return {thread_id for rule in rules for thread_id in _THREAD_PATTERN.findall(rule)}


def plan_rules(watch: Watch, thread_ids: set[str], existing_rules: Collection[str]) -> set[str]:
    """Return the rules for `watch` and `thread_ids`, with as few changes from `existing_rules` as possible."""
    kept_rules = {
        rule for rule in existing_rules if len(extract_thread_ids([rule]) & thread_ids) >= MIN_THREADS_TO_KEEP_RULE
    }
    return {
        *build_watch_rules(watch, MAX_RULE_LENGTH),
        *kept_rules,
        *build_thread_rules(thread_ids - extract_thread_ids(kept_rules), MAX_RULE_LENGTH),
    }


def _quote_phrase(phrase: str) -> str:
    return '"' + re.sub(r'["\\]', " ", phrase) + '"'


def _pack_terms(terms: Iterable[str], max_length: int) -> list[str]:
    """Join `terms` with OR into rules of up to `max_length` characters."""
    rules: list[str] = []
    for term in terms:
        if rules and len(extended_rule := f"{rules[-1]} OR {term}") <= max_length:
            rules[-1] = extended_rule
        else:
            rules.append(term)
    return rules
