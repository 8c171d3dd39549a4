import json

import pytest
from click.testing import CliRunner

from tests.checks import run_cli, wait_until_settled
from tests.samples import START, make_post, make_thread, make_tweet, write_events, write_pheme_thread
from threadcred.models.scoring import checkpoints
from threadcred.services.cli.main import main
from threadcred.services.local.stack import start_service
from threadcred.services.runtime.processes import find_free_port, stop_processes
from threadcred.stream.events import Hide, HideAuthor


def invoke_cli(*arguments, **environment):
    return CliRunner(env=environment).invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_convert_output_round_trips(tmp_path):
    write_pheme_thread(tmp_path / "in", make_tweet(1, "café &amp; 😀"), [make_tweet(2, reply_to=1)])
    output = invoke_cli("convert", tmp_path / "in").stdout
    assert [json.loads(line)["text"] for line in output.splitlines()] == ["café & 😀", "hello"]
    (tmp_path / "again.jsonl").write_text(output)
    assert invoke_cli("convert", tmp_path / "again.jsonl").stdout == output


def test_convert_reports_every_unread_file_and_exits_with_1(tmp_path):
    write_events(
        tmp_path / "events.jsonl", [make_post("a"), Hide("a", updated_at=START), HideAuthor("u", updated_at=START)]
    )
    paths = [tmp_path / f"{number}.csv" for number in range(25)]
    for path in paths:
        path.write_text("key,body\n1,a\n")
    result = invoke_cli("convert", tmp_path)
    assert (result.exit_code, result.stdout) == (1, (tmp_path / "events.jsonl").read_text())
    assert all(f"{path}: not read" in result.stderr for path in paths)
    assert result.stderr.endswith("files not read: 25\n")


def test_convert_counts_the_replies_whose_parent_id_was_rounded(tmp_path):
    replies = [make_post(name, "1800000000000000300") for name in "ab"]
    path = write_events(tmp_path / "events.jsonl", [make_post("c", "a"), make_post("1800000000000000257"), *replies])
    result = invoke_cli("convert", path)
    assert (result.exit_code, len(result.stdout.splitlines())) == (0, 4)
    assert "2 of 3 replies found no parent" in result.stderr


def test_score_reports_an_invalid_line_and_scores_the_rest(tmp_path):
    path = write_events(
        tmp_path / "events.jsonl", [*make_thread("a", 4), {"id": "x"}, make_post("b"), make_post("c", "lost")]
    )
    result = invoke_cli("score", path)
    badges = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(badge["id"], badge["comments"]) for badge in badges] == [("a", 4), ("b", 0)]
    assert (result.exit_code, f"{path}:6: " in result.stderr) == (1, True)
    assert "1 of 5 replies found no parent" in result.stderr


def test_produce_sends_an_invalid_line_to_the_dead_letters(stack, tmp_path):
    path = write_events(
        tmp_path / "events.jsonl",
        [make_post("r"), {"id": "x"}, make_post("a", "r", offset_seconds=1), make_post("b", "lost")],
    )
    (tmp_path / "in").mkdir()
    path.rename(tmp_path / "in" / path.name)
    (tmp_path / "in" / "notes.txt").write_text("An unread file is not a dead letter.")
    # An explicit --home takes precedence over an environment variable.
    unused_address = f"127.0.0.1:{find_free_port()}"
    result = invoke_cli(
        "produce", tmp_path / "in", "--home", tmp_path / "home", "--speed", 100, THREADCRED_BROKERS=unused_address
    )
    assert (result.exit_code, result.stdout) == (1, "Sent 3 events.\n")
    assert "1 of 2 replies found no parent" in result.stderr
    assert json.loads(run_cli("status", "--json", "--home", tmp_path / "home").stdout)["lag"] > 0
    worker = start_service("ingest", stack.servers)
    try:
        status = wait_until_settled(stack.servers, scored=False)
    finally:
        stop_processes([worker])
    assert (status.stories, status.comments, status.waiting, status.dead_letters, status.pending) == (1, 1, 1, 1, 1)
    assert "no scorer worker" in invoke_cli("health", "scorer", "--home", tmp_path / "home").stderr


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("convert {directory}", "holds no events"),
        ("convert {directory}/absent", "does not exist"),
        ("status --home {directory}", "no stack is running"),
        ("migrate --database-url postgresql://me:secret@127.0.0.1:{port}/db", "Postgres: connection failed"),
        ("migrate --database-url postgresql://me:secret@127.0.0.1:port/db", "must look like postgresql://"),
        ("produce {directory} --brokers 127.0.0.1:port", "must look like HOST:PORT"),
        ("migrate --database-url secret", "must look like postgresql://"),
        ("migrate --database-url sqlite:///secret.db", "must look like postgresql://"),
    ],
)
def test_a_user_error_prints_a_message_and_no_traceback(arguments, expected_message, tmp_path):
    result = invoke_cli(*(argument.format(directory=tmp_path, port=find_free_port()) for argument in arguments.split()))
    assert result.exit_code in (1, 2)
    assert expected_message in result.stderr
    assert "secret" not in result.stderr


@pytest.mark.parametrize("error_type", [TypeError, ValueError, KeyError, RuntimeError])
def test_a_library_error_is_not_reported_as_a_user_error(error_type, tmp_path, monkeypatch):
    def raise_error(config):
        raise error_type("raised inside a library")

    monkeypatch.setattr(checkpoints, "GCAL", raise_error)
    with pytest.raises(error_type, match="raised inside a library"):
        invoke_cli("score", write_events(tmp_path / "events.jsonl", make_thread("a", 4)))


def test_a_successful_command_prints_no_warning_or_leak_report(tmp_path):
    completed = run_cli("score", write_events(tmp_path / "events.jsonl", make_thread("a", 4)))
    assert json.loads(completed.stdout)["comments"] == 4
    assert [line for line in completed.stderr.splitlines() if line and not line.startswith("Scoring")] == []
