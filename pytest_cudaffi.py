"""cudaffi's pytest plugin: the `cudaffi` marker and the `--cudaffi-cuda` option.

pytest loads it wherever cudaffi is installed. It lives outside the package, so that a suite that
uses neither of the two never imports cudaffi.
"""

from __future__ import annotations

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("cudaffi").addoption(
        "--cudaffi-cuda",
        metavar="VERSION",
        help="run as if the driver were for this older CUDA version, such as 12.2",
    )


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Before any conftest.py, which may load the driver."""
    _act_as(early_config, early_config.known_args_namespace.cudaffi_cuda)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "cudaffi(library, version='', symbols=()): skip unless cudaffi.require() passes with these",
    )
    # The earlier hook is missed when a conftest.py names this plugin in `pytest_plugins`.
    _act_as(config, config.getoption("cudaffi_cuda"))


def pytest_report_header(config: pytest.Config) -> str | None:
    version = config.getoption("cudaffi_cuda")
    return f"cudaffi: a newer driver acts as CUDA {version}" if version else None


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    for marker in list(item.iter_markers("cudaffi")):
        from cudaffi import LibraryNotFoundError, SymbolUnavailableError
        from cudaffi._require import require

        try:
            require(*marker.args, **marker.kwargs)
        except LibraryNotFoundError as error:
            reason = f"no {error.library} library was found; see `cudaffi doctor`"
        except SymbolUnavailableError as error:
            if error.since is None and error.symbol is not None:
                raise  # No version would ever run this test, so the name is probably mistyped.
            headline, *lacking, _cure = str(error).splitlines()
            reason = f"{headline} {'; '.join(map(str.strip, lacking))}"
        else:
            continue
        # As a marker, the skip is reported at the test's line and not at this one.
        item.add_marker(pytest.mark.skip(reason=reason))


def _act_as(config: pytest.Config, version: str | None) -> None:
    if not version:
        return
    import cudaffi
    from cudaffi._dispatch.loader import loaded_libraries

    try:
        cudaffi.load("driver", cuda=version)
    except cudaffi.ConfigurationError as error:
        raise pytest.UsageError(f"--cudaffi-{error}") from None
    # The variable reaches the processes that tests start, too.
    patch = pytest.MonkeyPatch()
    patch.setenv("CUDAFFI_CUDA", version)
    config.add_cleanup(patch.undo)
    if "driver" in loaded_libraries():
        wanted = cudaffi.load("driver", cuda=version).info.version
        if cudaffi.load("driver").info.version != wanted:
            raise pytest.UsageError(
                f"--cudaffi-cuda came too late: the driver is loaded. Set CUDAFFI_CUDA={version}."
            )
