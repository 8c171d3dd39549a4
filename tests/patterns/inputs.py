"""Derive inputs that may cause backtracking from a regular expression's syntax tree."""

import re
from itertools import product
from re import _compiler, _parser
from re import _constants as op
from typing import NamedTuple

# Candidates for a character class, after the pattern's own literals.
ALPHABET = 'a0 .A_/-!\n\t"é'
SAMPLES_PER_CLASS = 3
MAX_PAIRS = 100  # a pattern that nests one subpattern many times would give thousands of near-duplicates
# A repeat with a lower maximum than this costs a constant factor.
MIN_UNBOUNDED_REPEATS = 100
REPEATS = (op.MAX_REPEAT, op.MIN_REPEAT, op.POSSESSIVE_REPEAT)
CHARACTER_CLASSES = (op.IN, op.ANY, op.NOT_LITERAL)


class RepeatedInput(NamedTuple):
    prefix: str
    unit: str
    suffix: str

    def build_text(self, repeat_count):
        return self.prefix + self.unit * repeat_count + self.suffix

    def __str__(self):
        return f"{self.prefix!r} + {self.unit!r} * n + {self.suffix!r}"


def generate_inputs(source, flags=0):
    """For each unbounded repeat, return inputs that reach it and then repeat its body, or the whole path to it."""
    tree = _parser.parse(source, flags)
    pairs = {}
    for prefix, unit in _Sampler(source, tree.state).find_repeats(tree, ""):
        # The leading letter satisfies a lookbehind, or defeats an anchored alternative.
        pairs |= dict.fromkeys([(prefix, unit), ("a" + prefix, unit), ("", prefix + unit), ("", prefix or unit)])
    # Backtracking follows a failure, so each input ends with a word character or with a control character.
    shortest_pairs = sorted(pairs, key=lambda pair: len(pair[0]) + len(pair[1]))[:MAX_PAIRS]
    return [RepeatedInput(*pair, suffix) for pair, suffix in product(shortest_pairs, ("z", "\0"))]


class _Sampler:
    def __init__(self, source, state):
        self._state = state
        literals = re.sub(r"\\[a-zA-Z]|[\\\[\](){}|*+?^$<=]", "", source)
        self._alphabets = (ALPHABET, literals + source)

    def find_repeats(self, nodes, prefix):
        """Yield (text that reaches a repeat, text that matches its body once)."""
        for node in nodes:
            kind, value = node
            for child in _get_children(node):
                yield from self.find_repeats(child, prefix)
            if kind in REPEATS and value[1] >= MIN_UNBOUNDED_REPEATS:
                yield from ((prefix, unit) for unit in self.sample_sequence(value[2]) if unit)
            prefix += self._sample_node(node)[0]

    def sample_sequence(self, nodes):
        """Return the first sample of every node, then variants in which one node has another sample."""
        samples = [self._sample_node(node) for node in nodes]
        first = [options[0] for options in samples]
        variants = (
            [*first[:index], option, *first[index + 1 :]]
            for index, options in enumerate(samples)
            for option in options[1:]
        )
        return list(dict.fromkeys(map("".join, [first, *variants])))

    def _sample_node(self, node):
        kind, value = node
        if kind is op.LITERAL:
            return [chr(value)]
        if kind in CHARACTER_CLASSES:
            return self._sample_class(node)
        if kind in REPEATS:
            bodies = self.sample_sequence(value[2])
            return [bodies[0] * value[0], *(body * max(value[0], 1) for body in bodies)]
        if kind in (op.SUBPATTERN, op.BRANCH, op.ATOMIC_GROUP):
            return [sample for child in _get_children(node) for sample in self.sample_sequence(child)]
        if kind is op.ASSERT and value[0] < 0:  # a positive lookbehind
            return self.sample_sequence(value[1])
        return [""]

    def _sample_class(self, node):
        matcher = _compiler.compile(_parser.SubPattern(self._state, [node]))
        samples = [
            character
            for alphabet in self._alphabets
            for character in list(dict.fromkeys(filter(matcher.match, alphabet)))[:SAMPLES_PER_CLASS]
        ]
        return list(dict.fromkeys(samples)) or [matcher.search("".join(map(chr, range(0x110000))))[0]]


def _get_children(node):
    kind, value = node
    if kind is op.BRANCH:
        return value[1]
    if kind is op.ATOMIC_GROUP:
        return [value]
    return [value[-1]] if kind in (*REPEATS, op.SUBPATTERN, op.ASSERT, op.ASSERT_NOT) else []
