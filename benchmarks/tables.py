"""Printing results as Markdown tables."""


def cell(result):
    text = f"{result['seconds']:.{2 if result['seconds'] > 0.1 else 4}f} s"
    if result["error"] is None:
        return text
    return f"{text}, {result['memory'] / 1e9:.2f} GB, {result['error']:.0e}"


def header(*titles):
    row(*titles)
    print("|---" * len(titles) + "|")


def row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)
