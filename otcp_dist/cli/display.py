"""Print a job's result, and exit with its code."""

import json
from collections.abc import Mapping
from typing import Any

import typer

from otcp_dist.presentation import sections, text


def finish(result: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(result, allow_nan=False))
    elif "text" in result:  # It is for another program to read, and must stand alone.
        print(result["text"], end="")
    else:
        _print_tables(result)
    if result.get("alarm") or result.get("refused"):
        raise typer.Exit(3)


def _print_tables(result: Mapping[str, Any]) -> None:
    for title, headings, rows in sections(result):
        if headings:
            _print_table(title, headings, rows)
        else:
            width = max((len(label) for label, _ in rows), default=0)
            print("\n".join(f"{label:<{width}}  {value}" for label, value in rows))
    for note in result.get("notes", ()):
        print(f"Note: {text(note)}")


def _print_table(title: str, headings: list[str], rows: list[list[str]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(
        *(Column(heading, overflow="fold") for heading in headings), box=box.SIMPLE_HEAD, show_edge=False
    )
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = console.width if console.is_terminal else 200
    console.print(f"\n{title}", style="bold")
    console.print(table)
