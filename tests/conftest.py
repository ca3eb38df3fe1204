import os

import pytest

pytest.register_assert_rewrite("harness")

from harness import tables  # noqa: E402
from harness.cli import Cli, isolated_environment  # noqa: E402
from harness.proxy import proxy_for  # noqa: E402
from harness.s3 import seaweedfs  # noqa: E402

# These take minutes, so they run only when named, as `./dev test packages` does.
collect_ignore = ["packages"]


def pytest_configure():
    # Stock Lance runs in this process, and must not find a real cloud account either.
    isolated = isolated_environment()
    os.environ.clear()
    os.environ.update(isolated)


@pytest.fixture(scope="session")
def cli():
    return Cli()


@pytest.fixture
def events(tmp_path):
    """The path of a table of 2,000 events in four fragments."""
    return tables.write(tmp_path, tables.events(0, 2000))


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with seaweedfs(tmp_path_factory.mktemp("seaweedfs")) as server:
        yield server


@pytest.fixture(scope="session", autouse=True)
def _start_s3_early(request):
    """SeaweedFS holds writes back for its first 15 seconds, which other tests can fill."""
    if any("s3" in test.fixturenames for test in request.session.items):
        request.getfixturevalue("s3")


@pytest.fixture
def proxy(s3):
    with proxy_for(s3) as running:
        yield running


@pytest.fixture
def cli_through_proxy(proxy):
    return Cli(proxy.s3.environment())
