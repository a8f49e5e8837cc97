"""The README's chart of the whole job."""

_TITLES = {
    "streampca": ("streampca", "#1f6feb"),
    "tuned-dask": ("Dask, tuned by hand", "#8c959f"),
    "sklearn": ("scikit-learn, in memory", "#c9d1d9"),
}


def draw(results, path):
    """`results` holds each contestant's trial, for each workload."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.4), layout="constrained")
    times, sizes = figure.subplots(1, 2, sharey=True)
    panels = (times, "seconds", 1, "Seconds"), (sizes, "memory", 1e9, "Peak memory, GB")
    for axes, key, unit, title in panels:
        for place, (name, (label, colour)) in enumerate(_TITLES.items()):
            values = [each[name][key] / unit for each in results.values()]
            rows = [row + 0.28 * (place - 1) for row in range(len(values))]
            bars = axes.barh(rows, values, 0.26, color=colour, label=label)
            axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=8)
        axes.set(xticks=[], yticks=range(len(results)), yticklabels=list(results))
        axes.set_title(title, loc="left", fontsize=10)
        axes.margins(x=0.1), axes.tick_params(length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    times.invert_yaxis()
    figure.legend(
        *times.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    figure.savefig(path, dpi=120)
