"""What the tests do differently on Windows."""

import ctypes
import sys

IS_WINDOWS = sys.platform == "win32"
LIBRARY_FOLDER, SEARCH_VARIABLE = ("bin", "PATH") if IS_WINDOWS else ("lib", "LD_LIBRARY_PATH")


def file_name(stem, major):
    if not IS_WINDOWS:
        return f"lib{stem}.so.{major}"
    return f"{stem}64_{major}0_0.dll" if stem == "nvrtc" else f"{stem}64_{major}.dll"


def open_to_everyone(path):
    if not IS_WINDOWS:
        path.chmod(0o777)
        return
    security, descriptor, its_access_list = ctypes.WinDLL("advapi32"), ctypes.c_void_p(), 4
    parse = security.ConvertStringSecurityDescriptorToSecurityDescriptorW
    assert parse("D:(A;;FA;;;WD)", 1, ctypes.byref(descriptor), None)
    assert security.SetFileSecurityW(str(path), its_access_list, descriptor)
