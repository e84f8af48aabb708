"""Writes the results of `run.py --out` into the manual's tables and chart.

    python benchmarks/publish.py results more-results

The folders must hold every group between them. Where two hold the same one, the later counts.
"""

import argparse
import json
import re
from pathlib import Path

import report
from sampling import Results


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folders", type=Path, nargs="+", metavar="FOLDER")
    results: dict[str, Results] = {}
    for folder in parser.parse_args().folders:
        if not (file := folder / "results.json").exists():
            parser.error(f"{file} does not exist")
        results |= json.loads(file.read_bytes())
    if missing := [group for group in report.TITLES if not results.get(group)]:
        parser.error(f"these groups have no results: {', '.join(missing)}")

    page = Path(__file__).parents[1] / "docs" / "performance.md"
    text = page.read_text("utf-8")
    for group, title in report.TITLES.items():
        if not (old := re.search(rf"(?m)^#+ {re.escape(title)}\n\n((\|.*\n)+)", text)):
            parser.error(f"{page} has no table under the heading {title!r}")
        table = report.table(_without_baseline(results[group]))
        text = text[: old.start(1)] + table + text[old.end(1) :]
    page.write_text(text, "utf-8", newline="\n")
    page.with_suffix(".svg").write_text(report.chart(results), "utf-8", newline="\n")
    print("Now renew the figures in the README and in the text of docs/performance.md.")


def _without_baseline(cases: Results) -> Results:
    return {
        case: {name: figure for name, figure in figures.items() if "baseline" not in name}
        for case, figures in cases.items()
    }


if __name__ == "__main__":
    main()
