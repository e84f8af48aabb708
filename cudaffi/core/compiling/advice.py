"""The cure for an error of NVRTC's, where there is one."""

from __future__ import annotations

import os
import re

from . import standard
from .toolkit import Toolkit

_MISSING_FILE = re.compile(r'^(.*)\(\d+\): catastrophic error: .*open source file "(.*?)"', re.M)
_UNDEFINED = re.compile(
    r'error: (?:identifier|incomplete type|namespace "(std)" has no member) "(\w+)"'
)
_INTEGER_POWER = re.compile(r"Unresolved extern function '_Z(?:5powiffi|4powidi)'")
_JOINED_OPTIONS = re.compile(r"unrecognized option \S+ +\S.* found")
_NO_STD = re.compile(r"error: name followed by \"::\" must be a class or namespace name")
_IN_STD = re.compile(r"\bstd::(\w+)")
_HOST_CODE = re.compile(r"not allowed in JIT mode")
_MAIN = re.compile(r"\bint\s+main\s*\(")
_LIBRARY_NEEDS_THE_HOST = re.compile(
    r"^.*[/\\](thrust|cub)/.*error: "
    r'(?:namespace "std"|.*open source file "\w+(?:\.h)?"|.*JIT mode)',
    re.M,
)
_COMPONENTS = {
    "cccl": r"(?:cub|thrust|nv|cuda)/.*",
    "crt": r"crt/.*",
    "curand": r"curand\w*\.h",
    "runtime": r"(?:cuda(?:_\w+)?|mma|cuComplex|cooperative_groups(?:/\w+)?|math_constants"
    r"|(?:vector|device|driver|builtin)_\w+)\.h",
}
_NVIDIAS_NAMES = {
    "cuda_fp16.h": r"(?:__)?half2?",
    "cuda_bf16.h": r"(?:__)?nv_bfloat162?",
    "cuda_fp8.h": r"__nv_fp8\w+",
    "cuComplex.h": r"cu(?:Float|Double)?Complex",
    "math_constants.h": r"CUDART_(?:PI|INF|NAN)(?:_F)?",
}
_HOST_HEADER = re.compile(r"[a-z_]+|(?:time|unistd|pthread|omp|errno|ctype|malloc|sys/\w+)\.h")
_NVCC = 'compile(compiler="nvcc")'


def cure(log: str, source: str, toolkit: Toolkit) -> str | None:
    if library := _LIBRARY_NEEDS_THE_HOST.search(log):
        return _for_host_library(library[1], toolkit)
    if missing := _MISSING_FILE.search(log):
        return _for_missing_file(missing[2], toolkit)
    if "unrecognized token" in log and "\N{NO-BREAK SPACE}" in source + log:
        return "The text has no-break spaces, as from a web page; replace them with plain ones."
    if _JOINED_OPTIONS.search(log):
        return 'Give each word of options= as an item of its own, as in ["-Xptxas", "-v"].'
    if log.lstrip().startswith("__nv_name_map"):
        return 'Each of names= must be whole, with its namespace, as in "sim::scale<float>".'
    if _INTEGER_POWER.search(log):
        return "This NVRTC lacks pow with an integer exponent; write pow(x, 2.0) or powf(x, 2)."
    # A kernel whose first parameter has an unknown type is taken for a variable of the host.
    includes = None if _MAIN.search(source) else _for_undefined_names(log, source)
    if includes or not (_HOST_CODE.search(log) or _MAIN.search(source)):
        return includes
    return (
        "NVRTC compiles device code alone, which is marked __device__ or __global__. For a "
        f"file with host code, use {_NVCC}."
    )


def _for_undefined_names(log: str, source: str) -> str | None:
    undefined = _UNDEFINED.findall(log)
    if _NO_STD.search(log):
        undefined += [("std", name) for name in _IN_STD.findall(source)]
    headers = {
        header: f"{'std::' * bool(scope)}{name}"
        for scope, name in reversed(undefined)
        if (header := _header_for(name, bool(scope)))
    }
    cures = [f"{name} needs #include <{header}>." for header, name in sorted(headers.items())]
    if {("std", "min"), ("std", "max")} & set(undefined):
        cures.append("Device code has min and max without std::.")
    return " ".join(cures) or None


def _header_for(name: str, is_in_std: bool) -> str | None:
    nvidias = (header for header, names in _NVIDIAS_NAMES.items() if re.fullmatch(names, name))
    return next(nvidias, None) or standard.header_for(name, is_in_std)


def _for_host_library(name: str, toolkit: Toolkit) -> str:
    if name == "thrust":
        return (
            f"This part of Thrust needs the host's C++ library, so use {_NVCC}. For complex "
            "numbers NVRTC has <cuda/std/complex>."
        )
    if toolkit.major < 12:
        return f"NVRTC 11 cannot compile CUB; use {_NVCC}, or the extra cu12."
    return (
        "This part of CUB needs the host's C++ library. Include only the headers under cub/block/ "
        f"and cub/warp/, from a recent CCCL ({toolkit.pip_command('cccl')} --upgrade), or use "
        f"{_NVCC}."
    )


def _for_missing_file(name: str, toolkit: Toolkit) -> str:
    toolkit.look_again()
    for component, pattern in _COMPONENTS.items():
        if re.fullmatch(pattern, name):
            upgrade = " --upgrade" * (component == "cccl")
            return (
                f"If {name} is NVIDIA's, this installs it for CUDA {toolkit.major}: "
                f"{toolkit.pip_command(component)}{upgrade}"
            )
    if not _HOST_HEADER.fullmatch(name):
        return f'Name the folder that holds {name}, as in options=["-I/path/to/include"].'
    if any(os.path.isfile(folder / "cuda" / "std" / name) for folder in toolkit.folders()):
        return f"Device code has <cuda/std/{name}>. For a file with host code, use {_NVCC}."
    return f"NVRTC has no <{name}>, which is for host code. For such a file, use {_NVCC}."
