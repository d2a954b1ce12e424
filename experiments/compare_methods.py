"""Table 2 of the 2009 paper (fsl against msl), or Table 1 of the 2015 paper (msl against msdl).

    python -m experiments.compare_methods --methods=fsl,msl --train=train.csv --val=val.csv \
        --output=runs/lv4ch --mirror=y

Cells hold the mean, the standard deviation and the median. The boxes of the first cases are drawn,
in 3D on planar cuts. Times need a quiet machine.
"""

from absl import flags

import msljax
from experiments import runs
from experiments.printing import print_table
from msljax.workflows.reporting.drawing import draw_comparison

METHODS = flags.DEFINE_list("methods", ["fsl", "msl"], "The methods to compare.")
EVERY = flags.DEFINE_integer("every", 1, "Score only every n-th training case.", 1)

_DRAWN = 8


def main() -> None:
    """Prints a row for each method."""
    fitted, val, rows = runs.fitted_cases()[:: EVERY.value], runs.cases("val"), []
    for method in METHODS.value:
        model = runs.trained(method, method=method)
        summaries = [runs.errors(model, cases) for cases in (fitted, val)]
        cells = [runs.spread(s[name]) for s in summaries for name in ("center", "corner")]
        cost = f"{runs.hypotheses(model, val):,}", f"{runs.detect_ms(model, val):.0f}"
        rows.append([method, *cells, f"{summaries[1]['misses']} of {len(val)}", *cost])
        found = list(msljax.detect_all(model, val[:_DRAWN]))
        draw_comparison(val[:_DRAWN], found, runs.output(f"{method}.png"))
    errors = [f"{part} {name}" for part in ("Train", "Val") for name in ("centre", "corner")]
    print_table(["Method", *errors, "Val misses", "Hypotheses", "ms"], rows)


if __name__ == "__main__":
    runs.launch(main)
