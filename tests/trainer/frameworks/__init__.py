import pytest

pytest.register_assert_rewrite("tests.trainer.frameworks.exactness")
