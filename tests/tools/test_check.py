import os
import sys
import textwrap

import pytest

CU = "from cudaffi import driver as cu\n"
NEW = "cuLogsCurrent needs CUDA 12.9"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())

    return write


@pytest.fixture
def findings(cli, project):
    def findings(code, cuda="12.2"):
        project("app.py", code)
        outcome = cli("check", ".", "--cuda", cuda, "--json")
        assert outcome.json["unreadable"] == []
        assert outcome.status == bool(outcome.json["findings"])
        return [finding["message"] for finding in outcome.json["findings"]]

    return findings


def test_the_report_lists_each_new_use_and_the_oldest_cuda_that_serves(cli, project):
    project("src/app.py", CU + "cu.cuInit(0)\nx = cu.cuLogsCurrent(0)\ncu.cuGreenCtxDestroy(g)\n")
    project("src/build.py", "from cudaffi import nvrtc\nnvrtc.nvrtcGetLTOIR(p)\n")
    summary = "Checked 2 files. The oldest CUDA that serves is 12.9 (driver 12.9, nvrtc 12.0).\n"
    assert cli("check", "src") == (0, f"src{os.sep}app.py:3:5: {NEW}\n{summary}", "")
    assert cli("check", "src", "src/app.py", "--cuda", "12.2") == (
        1,
        f"src{os.sep}app.py:3:5: {NEW}\nsrc{os.sep}app.py:4:1: cuGreenCtxDestroy needs CUDA 12.4\n"
        f"{summary}2 uses cannot run on CUDA 12.2.\n",
        "",
    )
    assert cli("check", "src", "--cuda", "12.9").status == 0


@pytest.mark.parametrize(
    "code",
    [
        "import cudaffi\ncudaffi.driver.cuLogsCurrent(0)",
        "import cudaffi.driver as d\nd.cuLogsCurrent(0)",
        "from cudaffi.driver import cuLogsCurrent as now\nnow(0)",
        "from cudaffi.driver import *\nfrom os import *\ncuLogsCurrent(0)",
        "import cudaffi\nb = cudaffi.load('driver', mode='abi')\nb.cuLogsCurrent(0)",
        "from cudaffi import load\nload(library='driver').lib.cuLogsCurrent(p, 0)",
        "from cudaffi.compat import driver\ndriver.cuLogsCurrent(0)",
        "from cuda.bindings import driver\ndriver.cuLogsCurrent(0)",
        "import cuda.bindings.driver\ncuda.bindings.driver.cuLogsCurrent(0)",
        "from cuda import cuda\ncuda.cuLogsCurrent(0)",
        "from cuda.bindings._v2 import driver\ndriver.logs_current(0)",
        "import importlib\nimportlib.import_module('cudaffi.driver').cuLogsCurrent(0)",
        "try:\n  import cudaffi.driver as d\nexcept ImportError:\n  d = None\nd.cuLogsCurrent(0)",
        "def f(): d.cuLogsCurrent(0)\ndef g():\n  global d\n  from cudaffi import driver as d",
        CU + "a, b = 1, cu\nc = b\nc.cuLogsCurrent(0)",
        CU + "now = cu.cuLogsCurrent\nnow(0)\nnow(0)",
        CU + "getattr(cu, 'cuLogsCurrent')(0)",
        CU + "class A:\n  def f(self): self.d.cuLogsCurrent(0)\n  def g(self): self.d = cu",
        CU + "class A:\n  cu = None\n  def f(self): cu.cuLogsCurrent(0)",
        CU + "def f(cu=cu.cuLogsCurrent): pass",
        CU + "[cu for cu in []]\nprint(f'{cu.cuLogsCurrent(0)}')",
        CU + "x = cu.cuLogsCurrent(0)" + " + 1" * 800,
    ],
    ids=lambda code: code[-60:],
)
def test_a_use_is_found_through_every_form_of_import_and_alias(findings, code):
    assert findings(code) == [NEW]


@pytest.mark.parametrize(
    "code",
    [
        "from cudaffi.driver import cuLogsCurrent",
        "from mine import driver\ndriver.cuLogsCurrent(0)",
        "a = b\nb = a\na.cuLogsCurrent(0)",
        CU + "def f(cu): cu.cuLogsCurrent(0)",
        CU + "def f():\n  for cu in []: cu.cuLogsCurrent(0)",
        CU + "def f(level: cu.CUlogLevel) -> cu.CUlogLevel: 'cu.cuLogsCurrent(0)'",
        CU + "getattr(cu, 'cuLogsCurrent', None)",
        "from cudaffi import cufile\ncufile.cuFileDriverOpen()",
    ],
)
def test_imports_namesakes_and_annotations_are_not_uses(findings, code):
    assert findings(code) == []


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (CU + "cu.CU_JIT_SPLIT_COMPILE", "CU_JIT_SPLIT_COMPILE needs CUDA 13.0"),
        (CU + "cu.CUjit_option.CU_JIT_SPLIT_COMPILE.value", "CU_JIT_SPLIT_COMPILE needs CUDA 13.0"),
        (CU + "cu.CUlogLevel.CU_LOG_LEVEL_ERROR", "CUlogLevel needs CUDA 12.9"),
        (CU + "cu.CUdevResource()", "CUdevResource needs CUDA 12.4"),
        (CU + "cu.CUmemPoolProps(usage=1)", "CUmemPoolProps.usage needs CUDA 12.6"),
        (CU + "p = cu.CUmemPoolProps()\np.usage = 1", "CUmemPoolProps.usage needs CUDA 12.6"),
        (
            "from cuda.bindings import nvjitlink\nnvjitlink.version()",
            "nvJitLinkVersion needs CUDA 12.3",
        ),
        (
            "from cuda.bindings import nvjitlink\nnvjitlink.InputType.INDEX",
            "InputType.INDEX needs CUDA 12.6",
        ),
    ],
)
def test_new_members_structs_fields_and_names_of_cuda_bindings_are_found(findings, code, message):
    assert findings(code) == [message]


def test_a_removed_function_is_found_from_the_version_that_lacks_it(findings):
    code = "from cudaffi import nvrtc\nnvrtc.nvrtcGetNVVM(p)"
    assert findings(code, "12.9") == []
    assert findings(code, "13.0") == ["nvrtcGetNVVM was removed after CUDA 12.9"]


def test_a_bridge_serves_unless_it_cannot_pass_an_argument(findings):
    assert findings(CU + "cu.cuCtxCreate(None, 1, d)\ncu.cuMemAdvise(p, n, a, where)", "11.8") == []
    message = "cuCtxCreate with a value for 'ctxCreateParams' needs CUDA 12.5"
    assert findings(CU + "cu.cuCtxCreate(params, 0, d)") == [message]
    assert findings(CU + "cu.cuCtxCreate(dev=d, flags=0, ctxCreateParams=params)") == [message]


def expand(template):
    code = template.replace("HAS", "cu.available('cuLogsCurrent')")
    return CU + "def f():\n" + textwrap.indent(code.replace("USE", "cu.cuLogsCurrent(0)"), " ")


@pytest.mark.parametrize(
    "template",
    [
        "if HAS: USE",
        "if x and HAS:\n if y: USE",
        "if not HAS: pass\nelse: USE",
        "if x or not HAS: return\nUSE",
        "if not HAS: pytest.skip()\nUSE",
        "if HAS: pass\nelse: raise X\nUSE",
        "assert HAS\nUSE",
        "USE if HAS else None",
        "HAS and USE",
        "not HAS or USE",
        "[USE for _ in x if HAS]",
        "logs = HAS\nif logs: USE",
        "if cu.available('cuGreenCtxGetId'): USE",
        "try: USE\nexcept (OSError, cudaffi.SymbolUnavailableError): pass",
        "from cuda.bindings import driver as cu\nif hasattr(cu, 'cuLogsCurrent'): USE",
        "USE  # cudaffi: ignore",
        "print(  # noqa # cudaffi: ignore\n USE)",
    ],
)
def test_a_guarded_use_is_not_reported(findings, template):
    assert findings(expand(template)) == []


@pytest.mark.parametrize(
    "template",
    [
        "if HAS: pass\nUSE",
        "if HAS: pass\nelse: USE",
        "if x or HAS: USE",
        "if not HAS: print()\nUSE",
        "USE\nassert HAS",
        "if x:\n if not HAS: return\nUSE",
        "if cu.available('cuInit'): USE",
        "from cudaffi import nvrtc\nif nvrtc.available('nvrtcGetTileIR'): USE",
        "if hasattr(cu, 'cuLogsCurrent'): USE",
        "try: USE\nexcept OSError: pass",
        "USE, '# cudaffi: ignore'",
        "if x:  # cudaffi: ignore\n USE",
    ],
)
def test_a_use_behind_what_only_looks_like_a_guard_is_reported(findings, template):
    assert findings(expand(template)) == [NEW]


def test_aliases_and_flags_are_followed_through_the_projects_modules(cli, project):
    project("src/pkg/__init__.py", "from ._cuda import cu as driver")
    project("src/pkg/_cuda.py", CU + "LOGS = cu.available('cuLogsCurrent')")
    project("src/pkg/sub/__init__.py", "")
    project("src/pkg/sub/safe.py", "from .._cuda import cu, LOGS\nif LOGS: cu.cuLogsCurrent(0)")
    project("tool.py", "import pkg\npkg.driver.cuLogsCurrent(0)")
    project("env/pyvenv.cfg", "")
    project("env/other.py", CU + "cu.cuLogsCurrent(0)")
    assert cli("check", ".").out.splitlines()[:-1] == [f"tool.py:2:1: {NEW}"]


@pytest.mark.parametrize(
    "content",
    [b"def f(:", b"x = '\xff'", b"x\0", b"# coding: nonsense\n", b"(" * 999, b"x" + b".y" * 9999],
    ids=lambda content: repr(content[:12]),
)
def test_a_file_that_does_not_parse_is_reported_and_the_rest_goes_on(cli, project, content):
    project("a.py", content)
    project("b.py", CU + "cu.cuLogsCurrent(0)")
    status, out, _ = cli("check", ".")
    broken, found, _ = out.splitlines()
    assert (status, found) == (1, f"b.py:2:1: {NEW}")
    assert broken.startswith("a.py:1:")
    assert ": not checked: " in broken


SOURCE = CU + "print('é\\d', cu.cuLogsCurrent(0))\n\fcu.cuLogsCurrent(0)  # cudaffi: ignore\n"


@pytest.mark.parametrize(
    "content",
    [
        f"#\n{SOURCE}".encode(),
        f"#\n{SOURCE}".encode("utf-8-sig"),
        f"#\n{SOURCE}".replace("\n", "\r\n").encode(),
        f"#\n{SOURCE}".replace("\n", "\r").encode(),
        f"# coding: latin-1\n{SOURCE}".encode("latin-1"),
    ],
    ids=["plain", "bom", "crlf", "cr", "latin-1"],
)
def test_a_file_is_checked_in_any_encoding_and_with_any_line_ending(cli, project, content):
    project("mes données/a b.py", content)
    assert cli("check", "mes données").out.splitlines()[:-1] == [
        f"mes données{os.sep}a b.py:3:14: {NEW}"
    ]


def test_the_work_grows_linearly(cli, project):
    def calls(folder, files):
        for index in range(files):
            code = f"from .m{index // 2} import cu as d\n{CU}d.cuLogsCurrent(0)"
            project(os.path.join(folder, f"m{index}.py"), code)
        project(os.path.join(folder, "__init__.py"), "")
        events = []
        sys.setprofile(lambda *_: events.append(None))
        try:
            assert len(cli("check", folder, "--json").json["because"]) == files
        finally:
            sys.setprofile(None)
        return len(events)

    calls("warm", 1)
    assert calls("large", 400) < 10.5 * calls("small", 40)


PEER = "from cuda.bindings import driver\n"


@pytest.fixture
def survey(cli, project):
    def survey(code, name="app.py"):
        project(name, code)
        outcome = cli("check", ".", "--run", "--json")
        assert outcome.status == (outcome.json["runs_unchanged"] == "no")
        return outcome.json["runs_unchanged"], [o["name"] for o in outcome.json["obstacles"]]

    return survey


def test_the_report_says_what_stands_in_the_way_of_run(cli, project):
    project(
        "a.py",
        PEER + "import cuda.bindings.cudla\nerr, nodes, n = driver.cuGraphNodeGetDependencies(x)\n",
    )
    report = (
        "a.py:2:8: cuda.bindings.cudla is not in compat, only in cuda-bindings\n"
        "a.py:3:17: cuGraphNodeGetDependencies returns (status, dependencies, edgeData, "
        "numDependencies), as in cuda-bindings 13, and this unpacks 3\n"
        "Checked 1 file. The oldest CUDA that serves is 11.8 (driver 11.8).\n"
        "`cudaffi run` cannot run it unchanged.\n"
    )
    assert (cli("check", "a.py"), cli("check", "a.py", "--run")) == (
        (0, report, ""),
        (1, report, ""),
    )


@pytest.mark.parametrize(
    "code",
    [
        PEER + "err, free, total = driver.cuMemGetInfo()\nerr, *rest = driver.cuMemGetInfo()",
        PEER + "driver.cuGraphicsGLRegisterBuffer, driver.sizeof, driver.__name__",
        PEER + "if hasattr(driver, 'cuFuture'): driver.cuFuture()",
        PEER + "try: driver.cuFuture()\nexcept AttributeError: pass",
        PEER + "driver.cuFuture()  # cudaffi: ignore",
        "from cuda import cudart, pathfinder\nimport cuda.bindings\ncuda.bindings.__version__",
        "from cuda.bindings import __version__, nvvm\nnvvm.create_program()",
        "from cuda.bindings.utils import get_cuda_native_handle",
        "from cuda.bindings.driver import *\ncuInit(0)\nprint(elsewhere)",
        "try:\n    from cuda.bindings import cudla\nexcept ImportError:\n    pass",
        "from cuda.bindings import nvml, cufile\nnvml.init_v2(), nvml.FieldId, cufile.Descr()",
        "from cuda.bindings._internal.nvvm import _inspect_function_pointer",
        "from cuda.core import Device\nDevice()",
    ],
)
def test_code_that_compat_covers_is_reported_to_run_unchanged(survey, code):
    assert survey(code) == ("yes", [])


@pytest.mark.parametrize(
    ("code", "verdict", "name"),
    [
        ("from cuda.bindings._v2 import driver", "with-cuda-bindings", "bindings._v2"),
        ("import cuda.bindings._internal.cudla", "with-cuda-bindings", "bindings._internal.cudla"),
        ("from cuda.bindings import nvml\nnvml.init_v9()", "no", "bindings.nvml.init_v9"),
        ("from cuda import ccudart", "no", "ccudart"),
        (PEER + "driver.anon_struct0()", "no", "bindings.driver.anon_struct0"),
        ("from cuda.cudart import cudaFuture", "no", "cudart.cudaFuture"),
    ],
)
def test_a_name_that_compat_lacks_is_an_obstacle_to_run(survey, code, verdict, name):
    assert survey(code) == (verdict, [f"cuda.{name}"])


@pytest.mark.parametrize(
    ("code", "verdict", "module"),
    [
        ("from cuda.bindings cimport cycudla as cu  # x", "with-cuda-bindings", "cycudla"),
        ("\ufeffcimport numpy, cuda.bindings.nvml\r\n", "no", "nvml"),
        ("from cuda.bindings.driver cimport (\n  CUstream,\n)", "no", "driver"),
    ],
)
def test_a_cimport_that_compat_lacks_is_an_obstacle_to_run(survey, code, verdict, module):
    assert survey(code, "fast.pyx") == (verdict, [f"cuda.bindings.{module}"])


def test_the_cython_layer_is_no_obstacle(survey):
    assert survey("from cuda.bindings cimport cydriver, cyruntime", "fast.pyx") == ("yes", [])


def test_a_project_without_cuda_bindings_gets_no_verdict(survey):
    assert survey(CU + "cu.cuInit(0)") == (None, [])
