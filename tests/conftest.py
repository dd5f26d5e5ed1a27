import os

import pytest
from click.testing import CliRunner

from tests.support import servers

# Cloud clients must never look for credentials anywhere but in the options that a test gives them.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# Otherwise gcsfs asks Google's own API about each bucket, whatever endpoint it is given.
os.environ["GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"] = "false"


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("CHECKPOINT_HUB_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def server(tmp_path):
    """Serves `tmp_path`, and logs each request."""
    with servers.FaultServer(tmp_path) as running:
        yield running


@pytest.fixture(scope="session")
def s3_options():
    with servers.moto() as options:
        yield options


@pytest.fixture
def cli():
    """Runs the command in this process, and checks its exit status."""
    from checkpoint_hub.cli.main import main

    def run(*arguments, status=0):
        result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run
