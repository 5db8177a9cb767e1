import pytest

pytest.register_assert_rewrite("tests.manual.pages")
