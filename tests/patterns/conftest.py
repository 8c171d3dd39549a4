import json
import subprocess
from pathlib import Path

import pytest

from threadcred.services.runtime import programs


@pytest.fixture(scope="package")
def call_javascript():
    """Calls a function of javascript.mjs, in Node, which has the same regular expression engine as Chrome."""
    command = [programs.find_node_directory() / "node", Path(__file__).with_name("javascript.mjs")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as process:

        def call_function(*name_and_arguments):
            print(json.dumps(name_and_arguments), file=process.stdin, flush=True)
            line = process.stdout.readline()
            assert line, "Node exited; see its stderr"
            return json.loads(line)

        yield call_function
