"""Per-batch gradient cosines, aggregated over batches with 95% confidence intervals."""

import numpy as np
import pandas as pd

from analysis.conflict.intervals import estimate_mean, estimate_proportion

ALL_MODULES = "all"


def summarize_layers(cosines: pd.DataFrame) -> pd.DataFrame:
    """Aggregate `measure`'s `cosines` by layer. `conflict` is the proportion of batches with a negative cosine."""
    return _summarize_groups(cosines, ["pair", "module", "layer", "comparison"]).drop(columns="layers")


def summarize_modules(cosines: pd.DataFrame) -> pd.DataFrame:
    """Aggregate `measure`'s `cosines` by module. `conflict` is the mean proportion of layers with a negative cosine."""
    pooled = cosines.assign(layer=f"{ALL_MODULES}." + cosines["layer"])
    return _summarize_groups(pd.concat([pooled, cosines]), ["pair", "module", "comparison"])


def _summarize_groups(cosines: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Layers are averaged within each batch first: batches are independent, and layers are not."""
    values = cosines.assign(
        module=cosines["layer"].str.partition(".")[0],
        conflict=cosines["cosine"] < 0,
        log_ratio=np.log(cosines["norm_ratio"]),
    )
    batch_means = values.groupby([*keys, "batch"], sort=False)[["conflict", "cosine", "log_ratio"]].mean()
    layer_counts, rows = values.groupby(keys)["layer"].nunique().to_dict(), []
    for key, group in batch_means.groupby(keys, sort=False):
        conflict, cosine, log_ratio = group.to_numpy(float).T
        estimates = (
            estimate_proportion(conflict),
            np.clip(estimate_mean(cosine), -1, 1),
            np.exp(estimate_mean(log_ratio)),
        )
        rows.append((*key, layer_counts[key], len(group), *np.concatenate(estimates)))
    columns = [name + suffix for name in ("conflict", "cosine", "norm_ratio") for suffix in ("", "_low", "_high")]
    table = pd.DataFrame(rows, columns=[*keys, "layers", "draws", *columns])
    return table.sort_values(keys[:-1], key=lambda column: pd.factorize(column)[0], ignore_index=True)
