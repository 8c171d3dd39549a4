import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("modules", "forbidden"),
    [
        (["services.api.app", "services.api.serving", "services.runtime.schema"], {"torch", "numpy", "faust"}),
        (
            [
                "stream.ingest.agent",
                "services.maintenance.background_tasks",
                "services.runtime.heartbeats",
                "services.maintenance.backups",
                "services.factchecks.import_export",
                "services.matcher.quotations",
            ],
            {"torch", "numpy", "fastapi"},
        ),
        (["services.scorer.worker", "services.desk.worker"], {"faust", "fastapi"}),
        (["services.cli.main"], {"torch", "sqlalchemy", "kafka", "pydantic"}),  # so that --help is instant
    ],
)
def test_a_process_imports_only_the_libraries_it_needs(modules, forbidden):
    script = "; ".join([*(f"import threadcred.{module}" for module in modules), "import sys; print(*sys.modules)"])
    loaded = subprocess.run([sys.executable, "-P", "-c", script], capture_output=True, text=True, check=True)
    assert not forbidden.intersection(loaded.stdout.split())


def test_the_gpu_benchmark_runs_with_no_server_download_or_other_extra():
    blocked_modules = ["alembic", "fastapi", "faust", "kafka", "msgspec", "psycopg", "py3langid", "sqlalchemy"]
    script = f"import runpy, sys; sys.modules.update(dict.fromkeys({blocked_modules})); runpy.run_module('benchmarks')"
    command = [sys.executable, "-c", script, "gpu", "--device", "cpu", "--posts", "68", "--batch-size", "34"]
    output = subprocess.check_output(command, cwd=ROOT, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    assert json.loads(output.splitlines()[-1])["replies"] == 64
