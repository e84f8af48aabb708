"""What all commands share, and `diff` and `show`."""

import subprocess
import sys

import pytest
from support import process

COMMANDS = ("doctor", "demo", "check", "diff", "show", "snapshot")


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(cli, command):
    status, out, _ = cli(command, "--help")
    assert status == 0
    assert f"example: cudaffi {command}" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "required"),
        ("diff 12.9", "required"),
        (
            "diff 12.7 13.0",
            "'12.7' is not a CUDA version that cudaffi knows; use one of 11.8, 12.0",
        ),
        ("diff 12.9 13.0 --library cudnn", "invalid choice"),
        ("check . --cuda twelve", "'twelve' is not a CUDA version"),
        ("check no-such-file.py", "no-such-file.py does not exist"),
        pytest.param("snapshot absent", "absent is not a folder", marks=pytest.mark.linux),
        pytest.param("snapshot .", "snapshots are taken on Linux", marks=pytest.mark.windows),
    ],
)
def test_a_wrong_command_line_exits_with_2_and_says_why(cli, arguments, message):
    status, out, err = cli(*arguments.split())
    assert (status, out) == (2, "")
    assert message in err


def test_a_closed_pipe_gives_no_traceback():
    command = [sys.executable, "-P", "-m", "cudaffi", "show", "CUresult"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        child.stdout.close()
        assert child.stderr.read() == b""


def changes(cli, old, new, library, kind, change):
    outcome = cli("diff", old, new, "--library", library, "--json")
    assert outcome.status == 1
    return {
        item["name"]: (item["old"], item["new"])
        for item in outcome.json["changes"]
        if (item["kind"], item["change"]) == (kind, change)
    }


@pytest.mark.parametrize(("old", "new", "count"), [("11.8", "12.0", 13), ("12.9", "13.0", 15)])
def test_diff_finds_the_remapped_driver_names(cli, old, new, count):
    assert len(changes(cli, old, new, "driver", "function", "remapped")) == count


def test_diff_prints_each_kind_of_change_on_a_line(cli):
    lines = cli("diff", "12.9", "13.0.2", "--library", "driver").out.splitlines()
    assert {
        "driver: function remapped: cuCtxCreate: cuCtxCreate_v2 -> cuCtxCreate_v4",
        "driver: function added: cuCtxSynchronize_v2: CUresult (CUcontext)",
        "driver: function removed: cuCtxCreate_v2: CUresult (CUcontext *, unsigned int, CUdevice)",
        "driver: struct changed: CUtensorMap: 128 bytes, aligned to 64 -> 128 bytes, aligned "
        "to 128",
        "driver: field added: CUcheckpointRestoreArgs.gpuPairsCount: unsigned int, 4 bytes at 8",
        "driver: member changed: CUjit_option.CU_JIT_NUM_OPTIONS: 34 -> 35",
        "driver: macro changed: CUDA_VERSION: 12090 -> 13000",
    } <= set(lines)
    assert lines[-1] == f"{len(lines) - 1} changes from CUDA 12.9 to 13.0."


def test_diff_finds_that_cufiles_statistics_grew(cli):
    grown = changes(cli, "13.3", "13.4", "cufile", "struct", "changed")
    growth = {name: int(new.split()[0]) - int(old.split()[0]) for name, (old, new) in grown.items()}
    assert growth == {f"CUfileStatsLevel{level}_t": 112 for level in (1, 2, 3)}


def test_diff_finds_signatures_that_changed_under_one_symbol(cli):
    changed = changes(cli, "12.9", "13.0", "runtime", "function", "changed")
    assert changed["cudaMemAdvise"][0].endswith(", int)")
    assert changed["cudaMemAdvise"][1].endswith(", struct cudaMemLocation)")


def test_diff_gives_a_librarys_own_versions(cli):
    lines = cli("diff", "12.9", "13.0", "--library", "cufft").out.splitlines()
    assert lines[0] == "cufft: its own version goes from 11.4.0 to 12.0.0"


def test_diff_says_when_nothing_changed_or_a_snapshot_is_missing(cli):
    assert cli("diff", "12.0", "12.1", "--library", "nvvm", "--library", "cufile") == (
        0,
        "cufile: not compared, because there is no snapshot for CUDA 12.0\n"
        "0 changes from CUDA 12.0 to 12.1.\n",
        "",
    )


def test_show_says_whether_this_driver_has_a_function(standin):
    path = standin("driver", 12040).path
    done = process.run("-m", "cudaffi", "show", "cuLogsCurrent", CUDAFFI_DRIVER_PATH=path)
    assert done.stdout.splitlines()[:5] == [
        "cuLogsCurrent: function in cudaffi.driver",
        "  python  cuLogsCurrent(flags) -> iterator_out",
        "  c       CUresult cuLogsCurrent(CUlogIterator *iterator_out, unsigned int flags)",
        "  since   CUDA 12.9",
        f"  here    no ({path}, for CUDA 12.4)",
    ]
    done = process.run("-m", "cudaffi", "show", "cuCtxCreate", CUDAFFI_DRIVER_PATH=path)
    assert "here    yes" in done.stdout
    assert "before CUDA 12.5, an older revision is bridged" in done.stdout


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("CU_JIT_WALL_TIME", "  type    CUjit_option"),
        ("CUDA_SUCCESS", "  value   0"),
        ("CUjit_option", "    CU_JIT_SPLIT_COMPILE (since 13.0)"),
        ("CUcheckpointRestoreArgs", "    gpuPairs (since 13.0)"),
        ("CUstream", "CUstream: handle in cudaffi.driver"),
        ("cudaStream_t", "  type    driver.CUstream"),
        ("nvrtcGetNVVM", "  until   CUDA 12.9"),
    ],
)
def test_show_describes_every_kind_of_name(cli, name, line):
    status, out, _ = cli("show", name)
    assert status == 0
    assert line in out.splitlines()


@pytest.mark.parametrize("typo", ["cuMemAloc", "cumemalloc"])
def test_show_suggests_close_names(cli, typo):
    outcome = cli("show", typo, "--json")
    assert (outcome.status, outcome.json["close"][0]) == (1, "cuMemAlloc")
