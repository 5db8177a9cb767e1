import pytest

pytest.register_assert_rewrite("tests.history.model.world")
