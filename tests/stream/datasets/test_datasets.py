import json
import tarfile
from collections import Counter

import pytest

from tests.samples import START, make_post, make_thread, make_tweet, write_events, write_pheme_thread
from threadcred.services.cli.intake import EventReader
from threadcred.stream.datasets import claimbuster, sources
from threadcred.stream.datasets.loading import load_dataset
from threadcred.stream.datasets.samples import Label, build_sample_stories
from threadcred.stream.events import Article, Delete, DeleteAuthor, Hide


def load_samples(path, labels=None):
    reader = EventReader()
    samples = load_dataset(path, reader.filter_events, labels)
    assert (reader.unreadable_count, reader.unread_file_count) == (0, 0)
    return samples


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


@pytest.fixture
def label_loader(tmp_path):
    events = [
        *make_thread("x:1", 2),
        *make_thread("x:2", 1),
        make_post("x:3"),
        make_post("x:4"),
        Delete("x:4"),
        DeleteAuthor("x:1-user1"),
    ]
    write_events(tmp_path / "events.jsonl", events)

    def load_with_labels(content):
        (tmp_path / "labels.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_samples(tmp_path / "events.jsonl", tmp_path / "labels.csv")

    return load_with_labels


@pytest.mark.parametrize(
    "content",
    [
        "id,label,event\nx:1,false,flood\nx:2,non-rumour,flood\n",
        "\ufeffID;Label;Event\r\nx:2;Non Rumor;Flood\r\n;;\r\nx:1;FALSE;FLOOD. \r\nx:3;;\r\n",
        'May, ours\n\nevent\t"id"\tlabel\tnote\nflood\tx:1\tfake\t"a, b"\nflood\tx:2\tnon_rumour\nflood\tx:1\tfalse',
        'id, label, event,\nx:1, "false", flood,\n\nx:2, not rumour, flood,\n',
    ],
)
def test_labels_file_variants_parse_to_the_same_labels(label_loader, content):
    samples = label_loader(content)
    assert [sample.label for sample in samples] == [
        Label("x:1", "flood", True, True),
        Label("x:2", "flood", False, None),
    ]
    assert [story.comments for story in build_sample_stories(samples)] == [1, 1]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("id,label\nx:1,true\nx:9,false\nx:8,false", "2 of 3 ids name no story.*'x:9' on line 3"),
        ("id,label\n1,true", "did you mean 'x:1'"),
        ("id,label\nx:1-2,true", "is a reply; label its root, 'x:1'"),
        ("id,label\nx:4,true", "was deleted"),
        ("id,label\n5.52784E+17,true", "spreadsheet has rounded"),
        ("id,label\nx:1,1", "labels.csv:2: the label '1' is not true, false"),
        ("id,label\nx:1,true\nx:1,false", "lines 2 and 3 disagree"),
        ("id,label,claim\nx:1,true,closed, they say", "more cells than the header"),
        ('id,label\n"x:1,true\nx:2,false', "not CSV from here to line 3"),
        ("x:1,true", "no header with the columns id and label"),
        ("id,label", "no labels"),
        ("id,label\nx:1,true".encode("utf-16"), "save it as CSV UTF-8"),
    ],
)
def test_an_invalid_labels_file_raises_with_the_reason(label_loader, content, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        label_loader(content)


def test_the_labels_file_may_be_in_the_directory_of_events(tmp_path):
    write_events(tmp_path / "events.jsonl", [*make_thread("x:1", 2), Hide("x:1-1", updated_at=START)])
    (tmp_path / "labels.csv").write_text("id,label,text\nx:1,false,a note\n")
    [story] = build_sample_stories(load_samples(tmp_path, tmp_path / "labels.csv"))
    assert (story.root.id, story.comments) == ("x:1", 2)


def test_pheme_labels_are_read(tmp_path):
    event = tmp_path / "flood-all-rnr-threads"
    for id_, annotation in enumerate(
        [{"misinformation": "1", "category": "A"}, {"misinformation": 0, "true": 1}, {}], 1
    ):
        write_pheme_thread(event / "rumours", make_tweet(id_), annotation=annotation)
    write_pheme_thread(event / "non-rumours", make_tweet(4))
    assert sorted(sample.label for sample in load_samples(tmp_path)) == [
        Label("x:1", "flood", True, True, "A"),
        Label("x:2", "flood", True, False),
        Label("x:3", "flood", True, None),
        Label("x:4", "flood", False, None),
    ]


def test_a_fold_graph_contains_no_post_of_another_fold(tmp_path):
    for id_ in (1001, 2001):  # by one author
        write_pheme_thread(tmp_path / "e" / "rumours", make_tweet(id_))
    samples = load_samples(tmp_path)
    assert [len(build_sample_stories(subset)[-1].nodes[0].history) for subset in (samples, samples[1:])] == [2, 1]


def test_fakenewsnet_joins_replies_and_profiles_and_drops_duplicates(tmp_path):
    source = tmp_path / "politifact"
    texts = {"fake/a": "One claim.", "fake/b": "one  CLAIM", "fake/c": "Cookies", "real/d": "cookies!", "real/e": ""}
    for name, text in (texts | {"real/f": "Another."}).items():
        write_json(source / name / "news content.json", {"title": "Title", "text": text})
    write_json(source / "fake/a/tweets/1.json", make_tweet(1, "look", reply_to=99))
    nested_reply = {"id": 3, "text": "no", "created_at": 1714521700, "user": 8}
    reply = {
        "id": 2,
        "text": "really?",
        "created_at": 1714521660,
        "user_id": 7,
        "engagement": {"tweet_replies": [nested_reply]},
    }
    write_json(source / "fake/a/replies.json", {"1": [reply, None]})
    write_json(tmp_path / "user_profiles/7.json", {"followers_count": 70})
    samples = load_samples(source)
    assert [(sample.label.event, sample.label.false) for sample in samples] == [
        ("politifact", True),
        ("politifact", False),
    ]
    story, story_without_posts = build_sample_stories(samples)
    assert (story.root.story_text, story.comments, len(story_without_posts.nodes)) == ("Title\nOne claim.", 3, 1)
    assert [(node.comment.text, node.comment.followers) for node in story.nodes] == [
        ("Title", None),
        ("look", 12),
        ("really?", 70),
        ("no", None),
    ]


def extract_archive(archive, directory):
    with tarfile.open(archive) as tar_file:
        tar_file.extractall(directory, filter="data")
    return directory


def test_all_of_rumoureval_is_read(outside_data, tmp_path):
    samples = load_samples(extract_archive(outside_data / "rumoureval2019.tar.xz", tmp_path))
    assert Counter(sample.label.false for sample in samples) == {False: 144, True: 84, None: 108}
    assert (
        sum(
            story.comments
            for story in build_sample_stories([sample for sample in samples if sample.label.event == "reddit"])
        )
        > 1000
    )


def test_all_of_claimbuster_is_read(outside_data, tmp_path):
    labels = claimbuster.read_labels(extract_archive(outside_data / "claimbuster.tar.xz", tmp_path))
    assert 23_000 < len(labels) <= 23_533
    assert 0.2 < sum(labels.values()) / len(labels) < 0.3


def test_labels_resolve_article_urls_and_aliases_and_samples_are_filtered_by_source(tmp_path):
    url = "https://e.org/a"
    events = [Article(url, "Text"), make_post("x:1", urls=[url], aliases=["x:2"]), make_post("reddit:t3_a", urls=[url])]
    (tmp_path / "labels.csv").write_text("id,label\nhttp://www.e.org/a/,false\nx:2,true\n")
    samples = load_dataset(write_events(tmp_path / "events.jsonl", events), iter, tmp_path / "labels.csv")
    assert [(story.root.id, story.comments) for story in build_sample_stories(samples)] == [(url, 2), ("x:1", 0)]
    [story] = build_sample_stories(sources.filter_samples(samples, ["articles", "reddit"]))
    assert [node.comment.id for node in story.nodes] == [url, "reddit:t3_a"]
    with pytest.raises(ValueError, match="they are from articles, x"):
        sources.filter_samples(samples, ["bluesky"])
