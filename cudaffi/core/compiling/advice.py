"""The cure for a compiler's error, where there is one."""

from __future__ import annotations

import os
import re

from . import standard, wheels
from .job import Job
from .text import without_comments
from .toolkit import Toolkit

_MISSING_FILE = re.compile(r'catastrophic error: .*open source file "(.*?)"')
_MISSING_FOR_GCC = re.compile(r"fatal error: (.*): No such file or directory")
_REFUSED_BY_NVRTC = re.compile(r"invalid value for --gpu-architecture|with --nv_arch flag")
_REFUSED_BY_NVCC = re.compile(r"Unsupported gpu architecture '[a-z]+_(\d+[af]?)'")
# For a major version of CUDA, the oldest architecture that the next one kept.
_DROPPED_AFTER = {11: 50, 12: 75}
# For each instruction: the first architecture with it, such a GPU, and the CUDA that added it.
_SPECIFIC_INSTRUCTIONS = {
    "wgmma": ("sm_90a", "H100", "12.0"),
    "setmaxnreg": ("sm_90a", "H100", "12.0"),
    "tcgen05": ("sm_100a", "B200", "12.8"),
}
_INSTRUCTION = re.compile(
    rf"(?:Instruction|known instruction:) '({'|'.join(_SPECIFIC_INSTRUCTIONS)})[^'\n]*'"
    r"(?: (?:not supported|cannot be compiled) .*?'sm_(\w+)')?"
)
_DEVICE_WIDE = re.compile(r'#\s*include\s*[<"]cub/(?:cub\.cuh|device/)')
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
    r'(?:namespace "std"|.*open source file "\w+(?:\.h)?"|.*JIT mode|.*compiling with NVRTC)',
    re.M,
)
_CUTE_REDECLARES_TUPLES = re.compile(
    r"[/\\]cute[/\\].*: error: declaration is incompatible with template parameter .*[/\\]cuda[/\\]"
)
_NVIDIAS_NAMES = {
    "cuda_fp16.h": r"(?:__)?half2?",
    "cuda_bf16.h": r"(?:__)?nv_bfloat162?",
    "cuda_fp8.h": r"__nv_fp8\w+",
    "cuComplex.h": r"cu(?:Float|Double)?Complex",
    "math_constants.h": r"CUDART_(?:PI|INF|NAN)(?:_F)?",
}
_HOST_HEADER = re.compile(r"[a-z_]+|(?:time|unistd|pthread|omp|errno|ctype|malloc|sys/\w+)\.h")
_NVCC = 'compile(compiler="nvcc")'


def for_nvcc(log: str, toolkit: Toolkit) -> str | None:
    if missing := _MISSING_FOR_GCC.search(log):
        return _for_missing_file(missing[1], toolkit)
    if refused := _REFUSED_BY_NVCC.search(log):
        return _for_architecture(refused[1], toolkit, "nvcc")
    instruction = _INSTRUCTION.search(log)
    return _for_instruction(instruction[1], instruction[2]) if instruction else None


def for_nvrtc(log: str, job: Job, toolkit: Toolkit) -> str | None:
    source = job.source
    if library := _LIBRARY_NEEDS_THE_HOST.search(log):
        return _for_host_library(library[1], job, toolkit)
    if missing := _MISSING_FILE.search(log):
        is_the_hosts = _HOST_HEADER.fullmatch(missing[1])
        return (_for_host_header if is_the_hosts else _for_missing_file)(missing[1], toolkit)
    if _CUTE_REDECLARES_TUPLES.search(log):
        return (
            "Under NVRTC this CUTLASS needs the CCCL of CUDA 13.1 or older: "
            'pip install "nvidia-cuda-cccl==13.1.*"'
        )
    if _REFUSED_BY_NVRTC.search(log):
        return _for_architecture(job.architecture, toolkit, "NVRTC")
    if instruction := _INSTRUCTION.search(log):
        return _for_instruction(instruction[1], instruction[2])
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
        "NVRTC compiles device code alone, which is marked __device__ or __global__. With "
        'options=["-default-device"] an unmarked function counts as device code. For a '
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


def _for_host_library(name: str, job: Job, toolkit: Toolkit) -> str:
    texts = (without_comments(text) for _, text in job.sources())
    is_wide = any(map(_DEVICE_WIDE.search, texts))
    if name == "thrust" and not is_wide:
        return (
            f"This part of Thrust needs the host's C++ library, so use {_NVCC}. For complex "
            "numbers NVRTC has <cuda/std/complex>."
        )
    if toolkit.major < 12:
        return f"NVRTC 11 cannot compile CUB; use {_NVCC}, or the extra cu12."
    if is_wide:
        return (
            "CUB's device-wide algorithms are host code, and <cub/cub.cuh> includes them. Include "
            f"only the headers under cub/block/ and cub/warp/, or use {_NVCC}."
        )
    return (
        "This part of CUB needs the host's C++ library. Include only the headers under cub/block/ "
        f"and cub/warp/, from a recent CCCL ({wheels.pip_command('cuda_cccl', toolkit)}), or use "
        f"{_NVCC}."
    )


def _for_missing_file(name: str, toolkit: Toolkit) -> str:
    toolkit.look_again()
    if name.startswith(("cute/", "cutlass/")):
        return (
            'Name the folder that holds CUTLASS, as in options=["-I/path/to/include"]. After '
            "pip install nvidia-cutlass, that is cutlass_library/source/include in site-packages."
        )
    if command := wheels.command_for(name, toolkit):
        return f"If {name} is NVIDIA's, this installs it for CUDA {toolkit.major}: {command}"
    return f'Name the folder that holds {name}, as in options=["-I/path/to/include"].'


def _for_host_header(name: str, toolkit: Toolkit) -> str:
    if any(os.path.isfile(folder / "cuda" / "std" / name) for folder in toolkit.folders()):
        return f"Device code has <cuda/std/{name}>. For a file with host code, use {_NVCC}."
    return f"NVRTC has no <{name}>, which is for host code. For such a file, use {_NVCC}."


def _for_instruction(name: str, architecture: str | None) -> str:
    """Advice on an instruction. `architecture` is None if the compiler does not know it at all."""
    needed, gpu, release = _SPECIFIC_INSTRUCTIONS[name]
    if architecture is None:
        return f'{name} needs arch="{needed}", and a compiler of CUDA {release} or later.'
    if f"sm_{architecture}a" == needed or (
        name != "wgmma" and architecture in ("101", "103", "110")
    ):
        return f'{name} needs arch="sm_{architecture}a", whose code runs on that GPU alone.'
    return (
        f'sm_{architecture} has no {name}. It needs arch="{needed}", and a GPU such as the {gpu}.'
    )


def _for_architecture(architecture: str, toolkit: Toolkit, compiler: str) -> str:
    number = int(architecture.rstrip("af"))
    last = next((major for major, oldest in _DROPPED_AFTER.items() if number < oldest), None)
    if last is None or last >= toolkit.major:
        return (
            f"This {compiler} does not know sm_{architecture}. If that GPU exists, it needs a "
            "newer CUDA."
        )
    cure = (
        f'pip install "cudaffi[cu{last}]" in an environment without a newer NVRTC, or name its '
        "library in CUDAFFI_NVRTC_PATH"
        if compiler == "NVRTC"
        else "name such a toolkit in CUDA_HOME"
    )
    return f"CUDA {last + 1} dropped sm_{architecture}. For the {compiler} of CUDA {last}, {cure}."
