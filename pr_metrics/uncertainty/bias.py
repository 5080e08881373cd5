"""How much too high average precision tends to come out on few rows of a class.

The precision at a row of the class counts that row itself, which matters at the first ranks. The
excess is the same in every sample, so a mean over many classes keeps it while its variance
shrinks. Lower bounds therefore subtract it. The reported value stays as it is.
"""

from collections.abc import Mapping

import numpy as np

from pr_metrics.plumbing.arrays import Array, divide

BIAS = "bias"
"""The column of an estimate that holds the excess."""


def of_precision(values: Array, positives: Array, is_interpolated: bool) -> Array:
    """Estimate the excess of each of the `values`, rather too high than too low.

    The i-th row of the class adds p (1 - p) / i to the sum of precisions, where p is the precision
    there. The first rows are more precise than a low average, so there p is taken to be higher.
    COCO also takes the highest precision further down, which adds a term that falls more slowly.
    The factors 0.4 and 1.2 cover normal scores with 1 to 100 negative rows for each positive one.

    >>> of_precision(np.array([0.5, 1.0]), np.array([50, 50]), False).round(3).tolist()
    [0.022, 0.0]
    """
    positives = np.maximum(positives, 1)
    harmonic = np.log(positives) + np.euler_gamma + 0.5 / positives
    share = harmonic / positives + (1.2 * positives ** (-2 / 3) if is_interpolated else 0)
    return (1 - values) * np.sqrt(values * np.maximum(values, 0.4)) * share


def effective_positives(weight: Mapping[str, Array], squares: Mapping[str, Array]) -> Array:
    """Count the rows of a class. Rows of uneven weight count as fewer."""
    return np.nan_to_num(divide((weight["tp"] + weight["fn"]) ** 2, squares["tp"] + squares["fn"]))
