import numpy as np
import polars as pl
import pytest


@pytest.fixture(scope="session")
def black_box():
    """A sealed system: it enrols a gallery's list, and gives each search's best candidates."""

    def search(study, lists, gallery, length=None):
        manifest = pl.read_csv(study["manifest"])
        vectors = np.load(study["embeddings"]).astype(np.float64)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        enrolled = manifest.with_row_index().filter(pl.col("role") != "probe")
        entries = pl.read_csv(lists / f"{gallery}.csv").join(
            enrolled.select("index", candidate="subject"), "candidate"
        )
        rows = []
        for probe, mate in pl.read_csv(lists / "truth.csv")["probe", "mate"].rows():
            met = entries if mate else entries.filter(role="filler")
            # A search's id ends in its row of the manifest, which counts the header.
            scores = vectors[met["index"].to_numpy()] @ vectors[int(probe[1:]) - 2]
            if not np.isnan(scores).any():
                best = np.argsort(-scores)[:length]
                found = {"candidate": met["candidate"].gather(best), "score": scores[best]}
                rows.append(pl.DataFrame(found).select(pl.lit(probe).alias("probe"), pl.all()))
        return pl.concat(rows)

    return search
