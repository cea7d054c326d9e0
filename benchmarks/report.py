"""Markdown tables and the chart."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from harness import OURS, Family, Result, mean_ratio

Measured = Sequence[tuple[Family, list[Result]]]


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


def summary(measured: Measured) -> str:
    return table(
        ("family", "ratio", "worst shape"),
        (
            (
                family.name,
                ratio(mean_ratio(results)),
                ratio(min(result.ratio for result in results)),
            )
            for family, results in measured
        ),
    )


def draw_chart(measured: Measured, title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 1.3 + 0.34 * len(measured)), layout="constrained")
    axes = figure.subplots()
    for y, (_, results) in enumerate(measured):
        ratios, mean = [result.ratio for result in results], mean_ratio(results)
        axes.barh(y, mean - 1, left=1, height=0.6, color="#a9c9e8")
        colors = ["#c0392b" if value < 1 else "#1f4e79" for value in ratios]
        axes.scatter(ratios, [y] * len(ratios), s=9, c=colors, zorder=3)
        axes.text(max(*ratios, 1) * 1.12, y, ratio(mean).strip("*"), va="center", fontsize=9)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.set_xlim(0.3, 2.2 * axes.get_xlim()[1])
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(range(len(measured)), [family.name for family, _ in measured])
    axes.invert_yaxis()
    axes.set_xlabel("fastest peer's time / ours (bar: geometric mean; dot: one shape; red: a loss)")
    axes.set_title(title, fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
