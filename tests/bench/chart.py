"""Draws the benchmark's JSON, from standard input, as SVG: each peer's time against slabd's."""
import json
import math
import sys

COLOURS = {"dpdk": "#d55e00", "dpdk+owner": "#e69f00", "glibc": "#0072b2", "boost": "#009e73",
           "iceoryx": "#cc79a7", "jemalloc": "#56b4e9", "mimalloc": "#555555"}
ROW, LEFT, WIDTH = 26, 180, 770


def x_of(ratio):
    return LEFT + (math.log2(ratio) + 3) * 52


def text(x, y, words, anchor="middle", colour="#222"):
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}" fill="{colour}">{words}</text>'


def draw(timings):
    rows = {name: {peer: cell for peer, cell in cells.items() if cell["samples"]}
            for name, cells in timings.items() if cells.keys() & COLOURS.keys()}
    rows = {name: cells for name, cells in rows.items() if "slabd" in cells}
    bottom = 60 + ROW * len(rows)
    yield (f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 50}" '
           'font-family="sans-serif" font-size="13">'
           '<rect width="100%" height="100%" fill="white"/>')
    for position, (peer, colour) in enumerate(COLOURS.items()):
        yield text(10 + 108 * position, 24, f"&#9679; {peer}", "start", colour)
    for ratio in (1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 8, 16, 32, 64, 128):
        yield f'<path d="M{x_of(ratio):.0f} 40V{bottom}" stroke="#{"222" if ratio == 1 else "ddd"}"/>'
        yield text(x_of(ratio), bottom + 16, f"{ratio:g}x")
    yield text(x_of(4), bottom + 38, "time against slabd's: right of the line, slabd is faster")
    for row, (name, cells) in enumerate(rows.items()):
        y = 60 + ROW * row
        yield text(LEFT - 12, y + 4, name, "end")
        for peer in sorted(cells.keys() & COLOURS.keys()):
            x = x_of(cells[peer]["median_ns"] / cells["slabd"]["median_ns"])
            yield f'<circle cx="{x:.0f}" cy="{y}" r="6" fill="{COLOURS[peer]}"/>'
    yield "</svg>"


if __name__ == "__main__":
    print("\n".join(draw(json.load(sys.stdin)["timings"])))
