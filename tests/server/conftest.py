"""Servers, and a stored model and ensemble, for the tests that use an MCP client."""

import pytest

from support.serving import PROTOCOL_MODES, connect_client, make_stdio_parameters, save_cells
from tissue_core.synthetic import nests
from tissue_server.server import TissueServer


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    return save_cells(nests(1), tmp_path_factory.mktemp("data") / "nests.csv")


def pytest_generate_tests(metafunc):
    """Run each test that depends on `mode` in every protocol mode, or as many as its marker states."""
    if "mode" in metafunc.fixturenames:
        # A test that is marked modes(1) uses the first mode, and so reuses that mode's server.
        marker = metafunc.definition.get_closest_marker("modes")
        metafunc.parametrize(
            "mode", PROTOCOL_MODES[: marker.args[0] if marker else None], indirect=True, scope="session"
        )


@pytest.fixture(scope="session")
def mode(request):
    return request.param


@pytest.fixture(scope="session")
def root(mode, tmp_path_factory):
    return tmp_path_factory.mktemp(f"workspace-{mode}")


@pytest.fixture(scope="session")
def host(mode, root):
    """A client of a server in another process, over stdio. It lasts for the whole session."""
    with connect_client(make_stdio_parameters(root), mode) as host:
        yield host


@pytest.fixture
def local_host(mode, workspace):
    """A client of a server in this process, with an empty workspace."""
    with connect_client(TissueServer(workspace), mode) as host:
        yield host


@pytest.fixture(scope="session")
def model(host, source):
    return host.call("fit_density_model", source=source, seed=1)


@pytest.fixture(scope="session")
def ensemble(host, model):
    return host.call("generate_replicates", model=model["model_id"], n=4, seed=1)
