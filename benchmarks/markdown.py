"""Result tables."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

MISSING = "n/a"


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    print(f"\n{title}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)


def cell(key: str, style: str, *results: Mapping[str, Any]) -> str:
    return " / ".join(format(x[key], style) if key in x else MISSING for x in results)


def ratio(key: str, style: str, above: Mapping[str, Any], below: Mapping[str, Any]) -> str:
    return format(above[key] / below[key], style) if key in above and below.get(key) else MISSING
