"""A real C library, generated from a snapshot's declarations, that records what it is given."""

import ctypes
import functools
from dataclasses import replace
from pathlib import Path

import pytest

import cudaffi
from cudaffi._codegen import snapshot
from cudaffi._codegen.cprint import declare
from cudaffi._codegen.layout import PRIMITIVES
from cudaffi._codegen.model import Member, Named, Pointer
from cudaffi._dispatch import numbering, releases
from cudaffi._dispatch.artifacts import HEADERS
from cudaffi._dispatch.catalog import catalog
from support.compiler import compile_library
from support.system import IS_WINDOWS

HERE = Path(__file__).parent
PARAMETERS, MEMORY_BYTES = 26, 1 << 16
DEFAULT_COUNT = 3
_Memory = ctypes.c_char * MEMORY_BYTES * PARAMETERS
_Sizes = ctypes.c_size_t * PARAMETERS


class _Script(ctypes.Structure):
    _fields_ = (
        ("symbol", ctypes.c_char * 128),
        ("status", ctypes.c_longlong),
        ("times", ctypes.c_int),
        ("error_number", ctypes.c_int),
        ("peek", _Sizes),
        ("follow", _Sizes),
        ("poke_size", _Sizes),
        ("poke", _Memory),
    )


class _Record(ctypes.Structure):
    _fields_ = (
        ("trace", ctypes.c_char * 4096),
        ("calls", ctypes.c_int),
        ("values", ctypes.c_char * 512 * PARAMETERS),
        ("pointees", _Memory),
        ("followed", _Memory),
    )


class StandIn:
    def __init__(self, library, path):
        self.library, self.path = library, path
        shared = ctypes.CDLL(str(path))
        self._script = _Script.in_dll(shared, "script")
        self._record = _Record.in_dll(shared, "record")

    def load(self, **options):
        return cudaffi.load(self.library, path=self.path, **options)

    def script(self, symbol, status=0, times=0, errno=0, peek=(), follow=(), poke=()):
        """`peek` and `follow` give byte counts, and `poke` bytes, by parameter position."""
        script = self._script
        script.symbol, script.status, script.times, script.error_number = (
            symbol.encode(),
            status,
            times,
            errno,
        )
        for position in range(PARAMETERS):
            content = dict(poke).get(position, b"")
            script.peek[position] = dict(peek).get(position, 0)
            script.follow[position] = dict(follow).get(position, 0)
            script.poke_size[position] = len(content)
            ctypes.memmove(script.poke[position], content, len(content))
        self._record.trace, self._record.calls = b"", 0

    @property
    def trace(self):
        """The symbols called since the last `script`."""
        return self._record.trace.decode().split()

    def value(self, position):
        return self._record.values[position].raw

    def word(self, position):
        return int.from_bytes(self.value(position)[:8], "little")

    def pointee(self, position):
        return ctypes.string_at(self._record.pointees[position], self._script.peek[position])

    def followed(self, position):
        size = self._script.follow[position]
        content = self._record.followed[position].raw
        return [content[i * size : (i + 1) * size] for i in range(self._script.peek[position] // 8)]


@functools.cache
def header(library, version):
    return snapshot.read(snapshot.find_snapshots(Path(HEADERS), library)[version])


def build(folder, library, version, exports=None, working=()):
    """A stand-in that claims `version`, with that snapshot's functions or else just `exports`.

    The functions of the `working` sources take the place of those that only record.
    """
    known = catalog(library)
    if not known.library["sonames"]:
        pytest.skip(f"{library} does not exist on this system")
    if IS_WINDOWS and library == "nvml" and version != known.versions[-1]:
        pytest.skip("on Windows, NVML has the version of the process's driver")
    own = known.snapshot_for(version)
    versions = [own] if exports is None else [own, *(v for v in (11080, 12090, 13050) if v != own)]
    sources, defined = [*working, HERE / "recorder.c"], set()
    for contributor in versions:
        declared = header(library, contributor)
        functions = declared.functions | {
            twin: declared.functions[s] for s, twin in declared.per_thread.items()
        }
        wanted = [s for s in functions if s not in defined and (exports is None or s in exports)]
        defined.update(wanted)
        lines = [
            '#include "recorder.h"',
            "#include <string.h>",
            *snapshot.write_interface(declared),
        ]
        lines += [_define(known, declared, symbol, functions[symbol], version) for symbol in wanted]
        sources.append(folder / f"{library}_{contributor}.c")
        sources[-1].write_text("\n".join(lines))
    target = folder / _file_name(known, version)
    return StandIn(library, compile_library(target, sources, "-Wl,--allow-multiple-definition"))


def _file_name(known, version):
    if IS_WINDOWS:
        return f"standin_{known.name}.dll"  # By its real name, every later search would find it.
    stem = known.library["sonames"][0].partition(".so")[0]
    if "releases" in known.library:
        return f"{stem}.so.{'.'.join(map(str, release(known, version)))}"
    if {"file_version": 0} in known.library["version"]:
        if not _own_number(known, version):
            # Without a driver branch in its name, it would take the installed driver's version.
            known.library["numbering"][str(version)] = version
        return f"{stem}.so.{_own_number(known, version)}.0"
    return f"{stem}.so.{version // 1000}.0"


def release(known, version):
    """The three numbers of the library's own version in a CUDA minor."""
    return (*releases.parse(known.library["releases"][numbering.text(version)]), 0)[:3]


def _own_number(known, version):
    table = known.library.get("numbering", {str(version): version})
    return next((int(own) for own, cuda in table.items() if cuda == version), None)


def _define(known, declared, symbol, signature, version):
    members = tuple(Member(f"a{i}", member.type) for i, member in enumerate(signature.parameters))
    arguments = "".join(
        f"{{&{m.name}, sizeof {m.name}, {_describe(declared, m)}}}, " for m in members
    )
    body = [
        f'long long status = standin_call("{symbol}", {len(members)}, (struct '
        f"argument[]){{{arguments}{{0}}}});"
    ]
    if {"call": symbol} in known.library["version"]:
        body.append(f"*a0 = {_own_number(known, version)};")
    if {"call_pair": symbol} in known.library["version"]:
        body.append(f"*a0 = {version // 1000}; *a1 = {version % 1000 // 10};")
    if {"properties": symbol} in known.library["version"]:
        body.append(f"*a1 = (int[]){{{str(release(known, version))[1:-1]}}}[a0];")
    if {"coded": symbol} in known.library["version"]:
        body.append("*a0 = {} * 10000 + {} * 100 + {};".format(*release(known, version)))
    if signature.result != Named("void"):
        result = replace(signature.result, const=False)
        body.append(f"{declare(result, 'r')}; memset(&r, 0, sizeof r);")
        body.append("memcpy(&r, &status, sizeof r < 8 ? sizeof r : 8); return r;")
    return f"{declare(replace(signature, parameters=members), symbol)} {{ {' '.join(body)} }}"


def _describe(declared, member):
    if not isinstance(member.type, Pointer):
        return "0, 0"
    target = declared.resolve(member.type.target)
    integer = isinstance(target, Named) and PRIMITIVES.get(target.name, "").endswith(
        ("32_t", "64_t")
    )
    writable = integer and not member.type.target.const
    return f"1, {f'sizeof *{member.name}' if writable else 0}"
