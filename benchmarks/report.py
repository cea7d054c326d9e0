"""Markdown tables, the table of every shape, and the chart."""

import csv
import textwrap
from collections.abc import Iterable, Sequence
from operator import itemgetter
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from harness import OURS, Family, Result

Measured = Sequence[tuple[Family, list[Result]]]
Record = dict[str, str]
Ratios = dict[str, dict[str, list[float]]]  # by family, and then by machine


def row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def table(header: Sequence[str], rows: Iterable[Sequence[object]] = ()) -> str:
    return "\n".join([row(*header), "|---" * len(header) + "|", *(row(*cells) for cells in rows)])


def duration(seconds: float) -> str:
    scale, unit = (1e6, "µs") if seconds < 999e-6 else (1e3, "ms") if seconds < 0.999 else (1, "s")
    return f"{seconds * scale:.3g} {unit}"


def ratio(value: float) -> str:
    """A loss is bold."""
    text = f"{value:.2f}" if value < 10 else f"{value:.0f}"
    return f"**{text}**" if value < 0.995 else text


SHAPE_HEADER = ("shape", OURS, "fastest peer", "ratio", "of limit")


def shape_row(result: Result) -> str:
    return row(
        result.name,
        duration(result.seconds[OURS]),
        f"{result.best_peer} {duration(result.seconds[result.best_peer])}",
        ratio(result.ratio),
        "" if result.share_of_limit is None else f"{result.share_of_limit:.0%}",
    )


def shape_records(measured: Measured, machine: str) -> list[Record]:
    return [
        {
            "family": family.name,
            "shape": result.name,
            "tensorkit µs": f"{result.seconds[OURS] * 1e6:.4g}",
            "fastest peer": result.best_peer,
            "peer µs": f"{result.seconds[result.best_peer] * 1e6:.4g}",
            "ratio": f"{result.ratio:.2f}",
            "share of limit": f"{result.share_of_limit:.2f}" if result.share_of_limit else "",
            "machine": machine,
        }
        for family, results in measured
        for result in results
    ]


def renew_csv(path: Path, records: list[Record], order: list[str]) -> list[Record]:
    """Replaces the families that this machine measured, and returns all that the file then has."""
    source = itemgetter("family", "machine")
    renewed = set(map(source, records))
    old = csv.DictReader(path.read_text("utf-8").splitlines() if path.exists() else [])
    records = [record for record in old if source(record) not in renewed] + records
    records.sort(key=lambda record: [*order, record["family"]].index(record["family"]))
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(records[0]) if records else [], lineterminator="\n")
        writer.writeheader()
        writer.writerows(records)
    return records


def ratios_by_family(records: list[Record], left_out: set[str]) -> Ratios:
    ratios: Ratios = {}
    for record in records:
        if record["family"] not in left_out:
            by_machine = ratios.setdefault(record["family"], {})
            by_machine.setdefault(record["machine"], []).append(float(record["ratio"]))
    return ratios


def _machines(measured: Ratios) -> list[str]:
    return list(dict.fromkeys(name for by_machine in measured.values() for name in by_machine))


def summary(measured: Ratios) -> str:
    def cell(ratios: list[float] | None) -> str:
        return f"{ratio(geometric_mean(ratios))} ({ratio(min(ratios))})" if ratios else ""

    machines = _machines(measured)
    rows = [(name, *(cell(each.get(m)) for m in machines)) for name, each in measured.items()]
    return table(("family: ratio (worst shape)", *machines), rows)


def _draw_panel(axes: Any, measured: Ratios, machine: str) -> None:
    for y, by_machine in enumerate(measured.values()):
        if ratios := by_machine.get(machine):
            mean = geometric_mean(ratios)
            axes.barh(y, mean - 1, left=1, height=0.6, color="#a9c9e8")
            colors = ["#c0392b" if value < 1 else "#1f4e79" for value in ratios]
            axes.scatter(ratios, [y] * len(ratios), s=9, c=colors, zorder=3)
            axes.text(max(*ratios, 1) * 1.15, y, ratio(mean).strip("*"), va="center", size=9)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_title(textwrap.fill(machine, 40), fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)


def draw_chart(measured: Ratios, path: Path) -> None:
    from matplotlib.figure import Figure

    machines = _machines(measured)
    size = 3 + 4 * len(machines), 1.3 + 0.27 * len(measured)
    figure = Figure(figsize=size, layout="constrained")
    panels = figure.subplots(1, len(machines), sharex=True, sharey=True, squeeze=False)[0]
    for axes, machine in zip(panels, machines, strict=True):
        _draw_panel(axes, measured, machine)
    axes = panels[0]  # the others share its axes
    axes.set_xscale("log")
    axes.set_xlim(0.3, 2.2 * axes.get_xlim()[1])
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(range(len(measured)), list(measured))
    axes.set_ylim(len(measured), -1)
    legend = "fastest peer's time / ours (bar: geometric mean; dot: one shape; red: a loss)"
    figure.supxlabel(legend, fontsize=10)
    figure.savefig(path, dpi=100)
