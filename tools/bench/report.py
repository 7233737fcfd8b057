"""Formatting of benchmark rows as a Markdown table and a plot."""

from pathlib import Path

from matplotlib.figure import Figure

from tools.bench.networks import BenchmarkRow

HEADER = (
    "| case | jax | peer | ratio | ours, ms (range) | peer, ms (range) "
    "| GFLOP/s: ours, peer, peak | compile s: ours, peer | peak MB: ours, peer |\n"
    + "| --- " * 9
    + "|"
)


def format_row(row: BenchmarkRow) -> str:
    def format_timing(prefix: str) -> str:
        text = f"{row[f'{prefix}_ms']:.2f}"
        if f"{prefix}_p99_ms" in row:
            return f"{text} (99%: {row[f'{prefix}_p99_ms']:.2f})"
        if f"{prefix}_call_ms" in row:
            modes = (mode for mode in ("cold", "call") if f"{prefix}_{mode}_ms" in row)
            details = ", ".join(f"{mode}: {row[f'{prefix}_{mode}_ms']:.1f}" for mode in modes)
            return f"{text} ({details})"
        if f"{prefix}_min_ms" in row:
            text += f" ({row[f'{prefix}_min_ms']:.1f}–{row[f'{prefix}_max_ms']:.1f})"
        return text

    def format_metric(metric: str) -> str:
        keys = (f"{prefix}_{metric}" for prefix in ("ours", "peer", "peak"))
        return ", ".join(f"{row[key]:.0f}" for key in keys if key in row)

    cells = [
        row["case"],
        row["jax"],
        row["peer"],
        f"{row['ratio']:.2f}",
        format_timing("ours"),
        format_timing("peer"),
        *map(format_metric, ["gflops", "compile_s", "peak_mb"]),
    ]
    return f"| {' | '.join(cells)} |"


def plot_ratios(rows: list[BenchmarkRow], path: Path) -> None:
    """Plot the ratio of every network case and peer, with one panel per JAX version."""
    rows = [row for row in rows if "ours_gflops" in row]
    cases, peers, versions = (
        list(dict.fromkeys(row[key] for row in rows)) for key in ("case", "peer", "jax")
    )
    figure = Figure(
        figsize=(4 + 3.5 * len(versions), 1.5 + 0.35 * len(cases)), layout="constrained"
    )
    panels = figure.subplots(1, max(len(versions), 1), sharex=True, sharey=True, squeeze=False)[0]
    for axes, version in zip(panels, versions, strict=False):
        for peer in peers:
            peer_rows = [row for row in rows if (row["peer"], row["jax"]) == (peer, version)]
            axes.plot(
                [row["ratio"] for row in peer_rows],
                [cases.index(row["case"]) for row in peer_rows],
                "o",
                label=peer,
            )
        axes.axvline(1, color="black", lw=1)
        axes.grid(axis="y", alpha=0.3)
        axes.set(title=f"jax {version}", xlabel="peer time / daft-jax time", ylim=(len(cases), -1))
        axes.set_yticks(range(len(cases)), cases)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper")
    figure.savefig(path, dpi=110)
