import json
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import httpx2

from tests.checks import assert_same_badges, get_topic_badges, get_view_badges, run_cli, wait_until, wait_until_settled
from tests.samples import generate_linked_events, write_events
from tests.services.local_stack import run_stack
from threadcred.services.local import home as homes
from threadcred.services.scorer.offline import score_stories
from threadcred.stream.database import connect
from threadcred.stream.graph.memory import build_stories


def test_a_short_chaos_run_loses_no_events(tmp_path):
    posts = write_events(tmp_path / "posts.jsonl", generate_linked_events(5, 400))
    command = [sys.executable, "-m", "benchmarks", "chaos", "--data", posts, "--events", "1500", "--faults", "7"]
    results = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[3]).splitlines()[-1])
    assert results.items() >= {"faults": 7, "lost": 0, "duplicated": 0, "wrong_scores": 0}.items()
    assert min(results["badges"], results["bad_records"]) >= 15


def test_a_restored_backup_catches_up_from_kafka(tmp_path, model):
    home, events = tmp_path / "home", generate_linked_events(4, 150)

    def produce_events(batch):
        run_cli("produce", write_events(tmp_path / "events.jsonl", batch), "--home", home)
        return wait_until_settled(homes.find_servers(home))

    with run_stack("up", home) as stack:
        produce_events(events[:70])
        run_cli("backup", tmp_path / "backup", "--home", home)
        status_before = produce_events(events[70:])
        secrets = dict(line.split(": ") for line in (home / homes.ADMIN_FILE).read_text().splitlines())
        auth_headers = {"Authorization": f"Bearer {secrets['token']}"}

        def scrape_roles():
            scraped = httpx2.get(f"{stack.url}/metrics", headers=auth_headers, trust_env=False).text.splitlines()
            return {line.split('role="')[1].split('"')[0] for line in scraped if line.startswith("process_cpu")}

        wait_until(lambda: scrape_roles() == {"api", "desk", "ingest", "scorer"})
    for private_file in (tmp_path / "backup", home / homes.ADMIN_FILE):
        assert stat.S_IMODE(private_file.stat().st_mode) == 0o600
    assert "not empty" in run_cli("restore", tmp_path / "backup", "--home", home, check=False).stderr
    shutil.rmtree(home / "postgres")
    run_cli("restore", tmp_path / "backup", "--home", home)

    with run_stack("up", home) as stack:
        servers = homes.find_servers(home)
        assert wait_until_settled(servers)[:5] == status_before[:5]
        engine = connect(servers.database_url)
        offline = [badge.model_dump(mode="json") for badge in score_stories(model, build_stories(events))]
        assert_same_badges(get_view_badges(engine), offline)
        assert_same_badges(get_topic_badges(servers).values(), offline)
        engine.dispose()
        assert httpx2.get(f"{stack.url}/ops", headers=auth_headers, trust_env=False).status_code == 200
