"""Real servers for the tests, started by the code that `threadcred up` uses. If one cannot start, tests fail."""

import os
import subprocess
import uuid
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest
from sqlalchemy import make_url

from threadcred.services.local.stack import run_servers
from threadcred.services.runtime import schema, tuning
from threadcred.stream.database import connect

tuning.configure_process()  # as the command line does, and before a test imports torch

QUICK_TESTS = ("tests/models/gcal/", "tests/stream/datasets/", "tests/stream/graph/", "tests/services/badges/")


def pytest_collection_modifyitems(items):
    """Start with the whole-stack tests and end with quick ones, so that the workers finish together."""
    items.sort(key=lambda item: (item.nodeid.startswith(QUICK_TESTS), not item.nodeid.startswith("tests/test_")))


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    """Unset the developer's THREADCRED_* variables, so that no test writes to their database."""
    with pytest.MonkeyPatch.context() as patch:
        for name in set(os.environ) - {"THREADCRED_DATA", "THREADCRED_CHROMIUM"}:
            if name.startswith("THREADCRED_"):
                patch.delenv(name)
        patch.setenv("THREADCRED_BLUESKY_API", "none")  # no test may call the real API
        patch.setenv("THREADCRED_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared_servers(tmp_path_factory):
    with run_servers(tmp_path_factory.mktemp("servers")) as stack:
        yield stack.servers


@contextmanager
def create_database(servers, template="template1"):
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(servers.database_url, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        yield make_url(servers.database_url).set(database=name).render_as_string(hide_password=False)
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(scope="session")
def migrated_template(shared_servers):
    """The name of a migrated database. Copying it is faster than running the migrations for each test."""
    with create_database(shared_servers) as url:
        engine = connect(url)
        with engine.begin() as connection:
            schema.migrate(connection)
        engine.dispose()
        yield engine.url.database


@pytest.fixture
def empty_database(shared_servers, migrated_template, request):
    """The URL of a new database. It has the schema only if the test also uses `engine`."""
    template = migrated_template if "engine" in request.fixturenames else "template1"
    with create_database(shared_servers, template) as url:
        yield url


@pytest.fixture
def engine(empty_database):
    """A worker engine for a new, migrated database."""
    engine = connect(empty_database, worker=True)
    yield engine
    engine.dispose()


@pytest.fixture
def site(engine, shared_servers):
    from tests.site import Site

    site = Site(engine, shared_servers.cluster)
    yield site
    site.engine.dispose()


@pytest.fixture
def stack(empty_database, tmp_path):
    """A new database and a dedicated Kafka broker. Commands find both through the home `tmp_path / "home"`."""
    with run_servers(tmp_path / "home", empty_database) as stack:
        yield stack


@pytest.fixture(scope="session")
def model():
    from threadcred.models.scoring.inference import Model

    return Model.load(device="cpu")


@pytest.fixture(scope="session")
def outside_data():
    directory = os.environ.get("THREADCRED_DATA")
    if not directory or not Path(directory).is_dir():
        pytest.skip("THREADCRED_DATA does not name the directory of external data")
    return Path(directory)


@pytest.fixture(scope="session")
def pheme(outside_data, tmp_path_factory):
    directory = tmp_path_factory.mktemp("pheme")
    subprocess.run(["tar", "-xf", outside_data / "pheme.tar.xz", "-C", directory], check=True)  # tarfile is much slower
    return directory


@pytest.fixture(scope="session")
def matching_models():
    from threadcred.models.matching import similarity, stance

    return similarity.load_encoder(), stance.EntailmentModel()


@pytest.fixture
def harness(engine, site, model, matching_models, monkeypatch):
    from tests.services.desk_harness import DeskHarness

    monkeypatch.setattr("threadcred.models.matching.similarity.load_encoder", lambda: matching_models[0])
    monkeypatch.setattr("threadcred.services.desk.worker.EntailmentModel", lambda: matching_models[1])
    return DeskHarness(engine, site, model)
