"""Runs tf2torch beside its peers, each in its own process, and prints Markdown tables.

python -m benchmarks.compare [WORKLOAD ...] [--rounds N] [--chart docs/speed.svg]
"""

import argparse
import importlib.util
import statistics

from benchmarks.measure import in_process, print_table
from benchmarks.peers import DALI_CASES, DESCRIPTIONS
from benchmarks.workloads import WORKLOADS, files_of

# A case is a workload, with options for our dataset and for tf.data's pipeline.
CASES = {name: (name, {}, {}) for name in [*WORKLOADS, "jpeg_crop"]}
CASES |= {
    f"{name}_shuffled": (name, {"shuffle": True}, {"shuffle": 10_000})
    for name in ("tabular", "clicks", "gzip", "tokens", "padded", "vectors", "jpeg", "jpeg_crop")
}
CASES |= {
    f"{name}_without_turbo": (name, {"shuffle": True, "turbo": False}, {"shuffle": 10_000})
    for name in ("jpeg", "jpeg_crop")
}
# Ours always are. tf.data's default resize is not, which is less work.
CASES["jpeg_antialiased"] = ("jpeg", {}, {"antialias": True})
# The chart shows what training gets: shuffled records, and tf.data's defaults.
CHARTED = {
    "tabular_shuffled": "Table rows",
    "gzip_shuffled": "Table rows, in gzip",
    "tokens_shuffled": "Rows of 1,024 tokens",
    "padded_shuffled": "Tokens, padded",
    "clicks_shuffled": "Table rows, with hashed strings",
    "vectors_shuffled": "Vectors of 1,024 floats",
    "jpeg_shuffled": "JPEGs, resized",
    "jpeg_crop_shuffled": "JPEGs, randomly cropped",
    "episodes": "Robot episodes: 4 frames",
    "robot": "Robot episodes: 1 frame, 8 actions",
}


def median_of(results):
    return {key: statistics.median(result[key] for result in results) for key in results[0]}


def compare(case, rounds, peers):
    name, our_options, their_options = CASES[case]
    tuning = in_process("tf_data.run", name, None, their_options)
    # Turn about, so that a slow spell of the machine falls on both.
    pairs = [
        (
            in_process("ours.run", name, our_options),
            in_process("tf_data.run", name, tuning, their_options),
        )
        for _ in range(rounds)
    ]
    ours, theirs = map(median_of, zip(*pairs, strict=True))
    row = {"ours": ours, "tf.data": theirs, "tuning": tuning}
    row["ratios"] = sorted(one["rate"] / other["rate"] for one, other in pairs)
    if peers and case in DESCRIPTIONS:
        row["tfrecord"] = in_process("peers.tfrecord", case)
    has_dali = importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.dali")
    if peers and has_dali and name in DALI_CASES:
        row["DALI"] = in_process("peers.dali", name, "shuffle" in our_options)
    return row


def draw(rows, path):
    import matplotlib

    matplotlib.use("svg")
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.hashsalt": "0", "svg.fonttype": "none", "font.family": "sans-serif"})
    medians = {
        label: statistics.median(rows[case]["ratios"])
        for case, label in CHARTED.items()
        if case in rows
    }
    ratios = dict(sorted(medians.items(), key=lambda item: item[1]))
    figure, axes = plt.subplots(figsize=(7, 0.3 * len(ratios) + 0.9))
    axes.bar_label(axes.barh(list(ratios), list(ratios.values()), color="#e8590c"), fmt=" %.1fx")
    axes.axvline(1, color="#343a40", linewidth=1)
    axes.set_xlabel("Records a second, as a multiple of best-tuned tf.data (the line)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, bbox_inches="tight", metadata={"Date": None, "Creator": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "cases", nargs="*", default=list(CASES), metavar="WORKLOAD", help=", ".join(CASES)
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only-tf", action="store_true", help="leave out the other peers")
    parser.add_argument("--chart", help="where to draw the ratios")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"there is no workload {unknown.pop()}")
    for case in arguments.cases:
        files_of(CASES[case][0].removesuffix("_crop"))
    rows = {
        case: compare(case, arguments.rounds, not arguments.only_tf) for case in arguments.cases
    }
    print_table(
        [
            "Workload",
            "tf2torch",
            "tf.data",
            "Ratio (range)",
            "`tfrecord`",
            "DALI",
            "MB over `import torch`",
            "Peak MB, ours / tf.data",
            "Tuning",
        ],
        [
            [
                case,
                *(f"{row[peer]['rate']:,.0f}" for peer in ("ours", "tf.data")),
                f"**{statistics.median(row['ratios']):.1f}x** "
                f"({row['ratios'][0]:.1f}-{row['ratios'][-1]:.1f})",
                *(
                    f"{row[peer]['rate']:,.0f}" if peer in row else ""
                    for peer in ("tfrecord", "DALI")
                ),
                f"{row['ours']['added_mb']:.0f}",
                f"{row['ours']['memory_mb']:.0f} / {row['tf.data']['memory_mb']:.0f}",
                row["tuning"],
            ]
            for case, row in rows.items()
        ],
    )
    if arguments.chart:
        draw(rows, arguments.chart)


if __name__ == "__main__":
    main()
