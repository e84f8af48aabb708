"""The results as Markdown tables and as a chart."""

from html import escape

from sampling import Figure, Results

TITLES = {
    "calls": "Calls, in ns",
    "launches": "Launches by their arguments, in ns",
    "forms": "Forms of a launch, in ns",
    "whole": "Launches with whole arrays, structs and lists, in ns",
    "whole-code": "Code with whole arrays, in µs",
    "operations": "Other operations, in ns",
    "libraries": "Calls of libraries, in ns",
    "pieces": "What the objects ask around a launch, in ns",
    "jobs": "Whole jobs, in ms",
    "transfers": "Transfers, in GB/s",
    "strides": "Strided copies, fills and transfers, in ms",
    "allocations": "Arrays that come and go, in µs each",
    "growth": "How costs grow, in ms",
    "compiling": "From source to a loaded kernel, in ms",
    "cute": "Compiling a CuTe kernel, in s",
    "timing": "What a timer says of a kernel, and what a profile costs, in µs",
    "tuning": "Tuned functions, in µs",
    "host": "From a host function's source to its first result, in s",
    "import": "Import to first call",
    "start": "An empty script, from start to end",
}
# Each panel's title and unit, and its row of the results.
CHARTED = {
    ("A solver with temporaries", "ms"): ("jobs", "a solver: 500 steps"),
    ("A solver that stops by itself", "ms"): ("jobs", "a solver on 64²"),
    ("A pipeline of copies and kernels", "ms"): ("jobs", "a pipeline: 256"),
    ("Sparse conjugate gradients", "ms"): ("jobs", "conjugate gradients with 32,768"),
    ("Training with a custom kernel", "ms"): ("jobs", "training"),
    ("Transposing 256 MiB", "ms"): ("strides", "transposing 256 MiB of float32"),
    ("A launch on each package's arrays", "ns"): ("forms", "our arrays, our stream"),
    ("A temporary of 2 GiB and a launch", "µs"): ("allocations", "a temporary and a launch: 2 GiB"),
}
PEERS = ("CuPy", "PyTorch", "cuda.core")
OURS, THEIRS, TEXT = "#1f77b4", "#a6a6a6", "#222"


def tables(machine: str, results: dict[str, Results]) -> str:
    parts = [f"### {TITLES[group]}\n\n{table(cases)}" for group, cases in results.items() if cases]
    return "\n".join([f"{machine}\n", *parts])


def table(cases: Results) -> str:
    columns = list(dict.fromkeys(name for figures in cases.values() for name in figures))
    rows = [["", *columns], ["---", *["--:"] * len(columns)]]
    rows += [
        [case, *(_cell(figures.get(name)) for name in columns)] for case, figures in cases.items()
    ]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _cell(figure: Figure | None) -> str:
    if figure is None:
        return ""
    median, spread = figure
    digits = 0 if median >= 100 else 1 if median >= 2 else 2 if median >= 0.5 else 3
    return f"{median:.{digits}f} ±{spread:.{digits}f}"


def chart(results: dict[str, Results]) -> str:
    """Bars for cudaffi and its peers, in two columns of panels, each panel to its own scale."""
    panels = [
        (title, unit, figures)
        for (title, unit), (group, start) in CHARTED.items()
        for case, figures in results.get(group, {}).items()
        if case.startswith(start)
    ]
    shapes, bottoms = [_text(10, 22, "Time taken; shorter is better")], [30, 30]
    for index, (title, unit, figures) in enumerate(panels):
        left = 10 + 400 * (index % 2)
        if index % 2 == 0:
            top = max(bottoms)
        times = {name: figures[name][0] for name in ("cudaffi", *PEERS) if name in figures}
        shapes.append(_text(left, top + 16, title, "font-weight='bold'"))
        for row, (name, time) in enumerate(times.items()):
            y, width = top + 24 + 17 * row, 240 * time / max(times.values())
            colour = THEIRS if name in PEERS else OURS
            shapes += [
                f"<rect x='{left + 70}' y='{y}' width='{width:.1f}' height='13' fill='{colour}'/>",
                _text(left + 65, y + 11, name, "text-anchor='end'"),
                _text(left + 74 + width, y + 11, f"{_cell((time, 0)).split()[0]} {unit}"),
            ]
        bottoms[index % 2] = top + 32 + 17 * len(times)
    size = f"width='800' height='{max(bottoms)}'"
    opening = (
        f"<svg xmlns='http://www.w3.org/2000/svg' {size} font-family='sans-serif' font-size='12'>"
    )
    return "\n".join([opening, f"<rect {size} fill='white'/>", *shapes, "</svg>", ""])


def _text(x: float, y: float, content: str, style: str = "") -> str:
    return f"<text x='{x:.0f}' y='{y:.0f}' fill='{TEXT}' {style}>{escape(content)}</text>"
