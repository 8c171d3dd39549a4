from datetime import timedelta

import pytest

from tests.samples import START, duplicate_and_shuffle, generate_linked_events, make_post, make_thread
from threadcred.stream.events import Delete, DeleteAuthor
from threadcred.stream.graph.memory import build_stories


def get_ids(comments):
    return [comment.id for comment in comments]


def get_node_ids(story):
    return get_ids(node.comment for node in story.nodes)


def test_a_comments_neighbors_are_only_the_ten_preceding_comments():
    [story] = build_stories(make_thread("r", 15))
    assert story.nodes[0].earlier == []
    assert get_ids(story.nodes[13].earlier) == [f"r-{n}" for n in range(3, 13)]
    assert build_stories(make_thread("r", 13))[0].nodes == story.nodes[:14]


def test_an_authors_history_is_their_last_ten_within_a_day_in_any_thread():
    events = [make_post(f"{n:02}", offset_seconds=n, author="ann") for n in range(12)] + [
        make_post("late", offset_seconds=86400 + 10, author="ann")
    ]
    stories = {story.root.id: story for story in build_stories(events)}
    assert get_ids(stories["11"].nodes[0].history) == [f"{n:02}" for n in range(2, 12)]
    assert get_ids(stories["late"].nodes[0].history) == ["10", "11", "late"]


def test_absent_authors_are_not_one_shared_user():
    [story] = build_stories([make_post("r"), *(make_post(f"c{n}", "r", offset_seconds=n) for n in range(6))])
    assert [node.history for node in story.nodes] == [[]] * 7


def test_duplicates_are_stored_but_not_read():
    same_author_replies = [make_post(f"a{n}", "r", offset_seconds=n, author="ann") for n in range(9)]
    duplicate_replies = [
        make_post(f"b{n}", "r", offset_seconds=20 + n, author=f"u{n}", text=f"@u{n} FAKE! https://t.co/{n}")
        for n in range(9)
    ]
    [story] = build_stories([make_post("r"), *same_author_replies, *duplicate_replies])
    assert (get_node_ids(story), story.comments) == (["r", "a0", "a1", "a2", "b0"], 18)


def test_a_flood_is_excluded_except_for_the_root():
    same_author_replies = [make_post(f"a{n}", "r", offset_seconds=n, author="ann") for n in range(19)]
    duplicate_replies = [make_post(f"b{n}", "r", offset_seconds=20 + n, author=f"u{n}", text="FAKE") for n in range(10)]
    [story] = build_stories(
        [make_post("r", author="ann"), *same_author_replies, *duplicate_replies, make_post("c", "r", offset_seconds=99)]
    )
    assert (get_node_ids(story), story.comments) == (["r", "c"], 30)


def test_descendants_of_a_deleted_reply_keep_their_story():
    [story] = build_stories(
        [Delete("a"), make_post("b", "a", offset_seconds=2), make_post("a", "r", offset_seconds=1), make_post("r")]
    )
    assert (get_node_ids(story), story.comments) == (["r", "b"], 1)


@pytest.mark.parametrize("deletion", [Delete("r"), DeleteAuthor("ann")])
def test_a_later_edit_does_not_undo_a_deletion(deletion):
    edit = make_post("r", author="ann", text="back", updated_at=START + timedelta(days=1))
    assert build_stories([make_post("r", author="ann"), make_post("a", "r"), deletion, edit]) == []


def test_the_later_version_wins():
    versions = [make_post("r", text=f"day {day}", updated_at=START + timedelta(days=day)) for day in (1, 3, 2)]
    assert build_stories([*versions, make_post("r")])[0].root.text == "day 3"


@pytest.mark.parametrize("seed", range(20))
def test_order_and_repetition_do_not_matter(seed):
    events = generate_linked_events(seed)
    assert build_stories(duplicate_and_shuffle(events, seed)) == build_stories(events)
