import pytest

from respot.pipeline.load import load_pipeline


@pytest.fixture
def load(box):
    """Write a pipeline, if one is given, and load it."""

    def load(text=None, **overrides):
        if text:
            box.pipeline(text)
        return load_pipeline(box.dir / "respot.yaml", overrides)

    return load
