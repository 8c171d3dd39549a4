"""The filter that selects the root posts that a connector keeps. Their replies are kept regardless of content."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import urlsplit

from threadcred.stream import links
from threadcred.stream.errors import InputError
from threadcred.stream.events import Post


@dataclass(frozen=True)
class Watch:
    """A post matches if any one term does. An empty watch matches every post.

    The state file stores the `repr`, so the class and field names are stored data.
    """

    words: tuple[str, ...] = ()  # or phrases
    hashtags: tuple[str, ...] = ()
    accounts: tuple[str, ...] = ()  # account names, until a connector replaces them with author ids
    domains: tuple[str, ...] = ()

    @classmethod
    def from_terms(
        cls, words: Collection[str], hashtags: Collection[str], accounts: Collection[str], domains: Collection[str]
    ) -> Watch:
        """Normalize the command line's terms. Raises InputError for a term that cannot match any post."""
        terms = (
            [" ".join(word.lower().split()) for word in words],
            [tag.strip().lstrip("#").lower() for tag in hashtags],
            [account.strip().lstrip("@") for account in accounts],
            [_get_host(domain if "://" in domain else f"https://{domain.strip()}") for domain in domains],
        )
        for kind, raw_terms, normalized_terms in zip(
            ("word", "hashtag", "account", "domain"), (words, hashtags, accounts, domains), terms, strict=True
        ):
            for raw_term, term in zip(raw_terms, normalized_terms, strict=True):
                if not term or (kind != "word" and not re.fullmatch(r"[\w.:-]+", term)):
                    raise InputError(f"{raw_term!r} is not one {kind}; give --{kind} once for each")
        return cls(*(tuple(sorted(set(normalized_terms))) for normalized_terms in terms))

    def __bool__(self) -> bool:
        return bool(self.words or self.hashtags or self.accounts or self.domains)

    def matches(self, post: Post) -> bool:
        return bool(
            not self
            or (post.author and post.author.id in self.accounts)
            or ((self.words or self.hashtags) and self._pattern.search(post.text))
            or (self.domains and any(f".{_get_host(url)}".endswith(self._domain_suffixes) for url in post.urls or ()))
        )

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        terms = [*self.words, *(f"#{tag}" for tag in self.hashtags)]
        alternatives = "|".join(r"\s+".join(map(re.escape, term.split())) for term in terms)
        return re.compile(rf"(?<!\w)({alternatives})(?!\w)", re.IGNORECASE)

    @cached_property
    def _domain_suffixes(self) -> tuple[str, ...]:
        return tuple(f".{domain}" for domain in self.domains)


def _get_host(url: str) -> str:
    return urlsplit(links.canonicalize_url(url) or "").hostname or ""
