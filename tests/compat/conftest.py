import os
from pathlib import Path

import pytest

from cudaffi.compat._scope import CompatScope


class Names:
    """A compat module's names, over a library other than the default."""

    def __init__(self, binding):
        self._scope = CompatScope(binding._scope)

    def __getattr__(self, name):
        return self._scope[name]


@pytest.fixture(scope="session")
def compat_over():
    """Gives compat's names over a stand-in, with no function bound yet."""
    return lambda fake, **options: Names(fake.load(**options))


@pytest.fixture(scope="session")
def child_path():
    """A PYTHONPATH with which another process can import the tests' own modules."""
    folders = str(Path(__file__).parent.parent), os.environ.get("PYTHONPATH")
    return os.pathsep.join(filter(None, folders))


@pytest.fixture
def cu(fake, compat_over):
    return compat_over(fake)


@pytest.fixture(scope="session")
def peer_version():
    """The CUDA version, such as 13050, of the installed cuda.bindings, which is "the peer"."""
    major, minor = pytest.importorskip("cuda.bindings").__version__.split(".")[:2]
    version = int(major) * 1000 + int(minor) * 10
    if version not in (12090, 13050):
        pytest.skip("needs cuda-bindings 12.9 or 13.5; run `nox -s compat`")
    return version


@pytest.fixture
def newest_peer(peer_version):
    if peer_version != 13050:
        pytest.skip("needs the release of cuda-bindings that compat follows")
