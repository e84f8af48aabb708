"""`cudaffi run` against plain Python, which is its specification."""

import os
import py_compile
import subprocess
import sys
import zipapp
from pathlib import Path

import pytest
from support.system import IS_WINDOWS

import cudaffi

SHOW = """
import sys
print(sys.argv, sys.path[0], len(sys.path), __name__, __package__, __spec__ and __spec__.name)
print(sorted(globals()), globals().get("__file__"), type(__loader__).__name__, type(__builtins__))
def annotated(x: int): ...
print(annotated.__annotations__, sys.modules["__main__"].annotated is annotated, input())
"""
ENDINGS = {
    "status": "raise SystemExit(7)",
    "message": "import sys; sys.exit('went wrong')",
    "error": "def fail():\n    raise KeyError(1) from ValueError()\nfail()",
    "syntax": "x = (",
    "hook": "import sys, traceback\n"
    "sys.excepthook = lambda *e: print(len(traceback.extract_tb(e[2])))\n1 / 0",
    "interrupt": "import atexit, signal\natexit.register(print, 'bye')\nsignal.raise_signal(2)",
    "terminate": "import signal; signal.raise_signal(signal.SIGTERM)",
    "thread": "import threading; threading.Timer(0.05, print, ['late']).start()",
    "finaliser": "class A:\n    def __del__(self): print('gone')\na = A()",
}
FAMILY = """
import multiprocessing, subprocess, sys

def binding():
    from cuda.bindings import driver
    return driver.__name__, getattr(sys, "customized", None)

if __name__ == "__main__":
    print(*binding())
    for method in "spawn", multiprocessing.get_all_start_methods()[-1]:
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(*pool.apply(binding))
    child = "import app; print(*app.binding())"
    grandchild = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    subprocess.run([sys.executable, "-c", grandchild])
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "mes données").mkdir()
    return tmp_path / "mes données"


@pytest.fixture
def python(folder):
    def python(*arguments, path=None):
        folders = [path, Path(cudaffi.__file__).parents[1]]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(str(f) for f in folders if f)}
        done = subprocess.run(
            [sys.executable, *arguments],
            input="typed",
            cwd=folder,
            env=environment,
            capture_output=True,
            text=True,
            check=False,
        )
        return done.returncode, done.stdout, done.stderr

    return python


@pytest.fixture
def run(python, tmp_path):
    """Runs `cudaffi run` through a script such as an installer writes."""
    (tmp_path / "command").write_text("import sys\nfrom cudaffi.cli import main\nsys.exit(main())")
    return lambda *arguments, **options: python(tmp_path / "command", "run", *arguments, **options)


@pytest.mark.parametrize(
    "program",
    [
        *([name] for name in ("app.py", "./sub/__main__.py", "link.py", "sub", "a.pyz", "a.pyc")),
        ["-m", "app"],
        ["-msub"],
        ["-c", SHOW],
        ["--", "app.py"],
    ],
    ids=lambda program: program[0],
)
def test_a_program_sees_what_it_sees_in_python(python, run, folder, program):
    (folder / "sub").mkdir()
    for name in "app.py", "sub/__main__.py":
        (folder / name).write_bytes(b"\xef\xbb\xbf" + SHOW.replace("\n", "\r\n").encode())
    if "link.py" in program:
        if IS_WINDOWS:
            pytest.skip("links need a privilege there")
        (folder / "link.py").symlink_to("sub/__main__.py")
    zipapp.create_archive(folder / "sub", folder / "a.pyz")
    py_compile.compile(folder / "app.py", folder / "a.pyc")
    arguments = *program, "--help", "--", "-m", "é b", "--json"
    expected = python(*arguments)
    assert (expected[0], expected[1][-6:]) == (0, "typed\n")
    assert run(*arguments) == expected


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("program", [["app.py"], ["-m", "app"]], ids=["script", "module"])
def test_a_program_ends_as_it_does_in_python(python, run, folder, program, ending):
    (folder / "app.py").write_text(ENDINGS[ending])
    expected = python(*program)
    assert expected != (0, "", "")
    assert run(*program) == expected


def test_pythons_own_options_go_first(python, folder):
    (folder / "app.py").write_text(SHOW + "print(sys.flags)")
    assert python("-OP", "-m", "cudaffi", "run", "app.py") == python("-OP", "app.py")


def test_a_missing_program_fails_as_in_python_and_a_wrong_use_shows_the_usage(python, run):
    assert run("-m", "absent") == python("-m", "absent")
    status, _, message = run("absent.py")
    assert (status, message.partition(": ")[2]) == (2, python("absent.py")[2].partition(": ")[2])
    for wrong in [], ["-m"], ["-u", "app.py"]:
        status, _, message = run(*wrong)
        assert (status, "usage: cudaffi" in message) == (2, True)


@pytest.mark.parametrize("customized", [None, 1])
def test_child_processes_get_compat_and_the_users_sitecustomize(run, folder, tmp_path, customized):
    (folder / "app.py").write_text(FAMILY)
    if customized:
        code = "import sys; sys.customized = getattr(sys, 'customized', 0) + 1"
        (tmp_path / "sitecustomize.py").write_text(code)
    assert run("app.py", path=tmp_path) == (0, f"cudaffi.compat.driver {customized}\n" * 4, "")


def test_a_suite_whose_warnings_are_errors_still_passes(run, folder):
    (folder / "test_it.py").write_text("def test(): import cuda.cuda")
    status, output, _ = run("-m", "pytest", "-Werror", "-p", "no:hypothesispytest", "-p", "cudaffi")
    assert (status, "1 passed" in output) == (0, True), output


def test_starting_imports_nothing_but_the_finder(python, run):
    code = "import sys; print(*sys.modules)"
    added = set(run("-c", code)[1].split()) - set(python("-c", code)[1].split())
    ours = {"cli", "cli.run", "compat", "compat._install", "errors"}
    assert added <= {"__future__", "cudaffi", *(f"cudaffi.{name}" for name in ours)}
