"""Synthetic, model-labelled posts that ship with the package. Rumour data sets contain no small talk."""

from importlib.resources import files


def load_synthetic_posts() -> dict[str, bool]:
    """Map each synthetic post's text to whether it makes a factual claim."""
    directory = files("threadcred.models.encoders") / "synthetic"
    filenames = {False: "everyday.txt", True: "claims.txt"}
    return {
        line: is_claim
        for is_claim, name in filenames.items()
        for line in (directory / name).read_text("utf-8").splitlines()
    }
