"""A function's keywords and defaults, as cuda.bindings has them."""

from __future__ import annotations

from ._plans import is_zero_by_default

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .._codegen.schema import Slot

# cuda.bindings avoids the names of Python's built-ins.
_KEYWORDS = {
    "type": "typename",
    "len": "length",
    "bytes": "numbytes",
    "format": "pformat",
    "input": "input_",
}
_RENAMED_AT_13 = {"useFlags": "flags"}


def current_keywords(keywords: dict[str, Any]) -> dict[str, Any]:
    return {_RENAMED_AT_13.get(keyword, keyword): value for keyword, value in keywords.items()}


class Signature:
    """`bind` is a real `def` that returns its arguments, so Python words every complaint."""

    def __init__(self, name: str, inputs: list[Slot], spell: Callable[[str], str] = str) -> None:
        keywords = [spell(_KEYWORDS.get(slot["name"], slot["name"])) for slot in inputs]
        parameters = ", ".join(
            f"{keyword}=0" if is_zero_by_default(slot) else keyword
            for keyword, slot in zip(keywords, inputs, strict=True)
        )
        self.text = f"{name}({parameters})"
        namespace: dict[str, Any] = {}
        exec(f"def {self.text}: return [{', '.join(keywords)}]", namespace)
        self.bind: Callable[..., list[Any]] = namespace[name]

    def present(self, function: Any, module: str, doc: str) -> Any:
        """Make a Python function that takes anything look as if it had this signature."""
        function.__name__ = function.__qualname__ = self.bind.__name__
        function.__module__, function.__doc__, function.__wrapped__ = module, doc, self.bind
        return function
