"""Generated scripts with a notice at every step, against their undisturbed runs.

Each is exact, or the check says that it differs. The framework's own resume then differs too.
"""

import pytest

from tests.trainer.frameworks.generated.options import (
    HUGGING_FACE,
    LIGHTNING,
    SHARDED,
    TRL,
    covering,
    plain,
)

pytestmark = [pytest.mark.e2e, pytest.mark.timeout(600)]
SCRIPTS = {"lightning": covering(LIGHTNING), "huggingface": covering(HUGGING_FACE), "trl": TRL}
IN_CI = {"lightning": (8,), "huggingface": (5, 22), "trl": ()}


def each_script():
    for name, scripts in SCRIPTS.items():
        for number in range(len(scripts)):
            mark = pytest.mark.xdist_group(name) if number in IN_CI[name] else pytest.mark.thorough
            yield pytest.param(name, number, marks=mark)


@pytest.mark.parametrize(("name", "number"), list(each_script()))
def test_a_resume_is_exact_or_said_to_differ(box, script, record_property, name, number):
    print(options := SCRIPTS[name][number])
    expected = (own := script(name, options)).alone()
    assert expected
    found, attempts = own.interrupt_each_step(), box.attempts()
    verdicts = [attempt["resume"] for attempt in attempts]
    parted = [r for s, r in found.items() if r["weights"] != expected.get(s, {}).get("weights")]

    print("parted:", parted[:1], *(f"\n{a['resumed_from']}: {a['differences']}" for a in attempts))
    assert len(verdicts) > 2
    if not parted:
        assert (list(found), set(verdicts[1:])) == (list(expected), {"same"})
    else:
        assert "differs" in verdicts[: parted[0]["attempt"] + 1]
        whole, step = own.alone(ALONE=""), attempts[verdicts.index("differs")]["resumed_from"]
        theirs = own.alone(ALONE=str(step))
        assert not theirs or theirs["end"]["weights"] != whole["end"]["weights"]
    record_property("result", "differs" if parted else "exact")


@pytest.mark.thorough
@pytest.mark.parametrize(("name", "strategy"), SHARDED)
def test_a_sharded_model_resumes_exactly_and_takes_a_new_rate(box, script, device, name, strategy):
    if (name, device) == ("lightning", "cpu"):
        pytest.skip("Lightning runs this strategy only on a GPU")
    options = plain(name) | {"strategy": strategy, "ranks": 2, "accumulation": 2, "noisy": True}
    options["schedule"] = {"lightning": "by step", "huggingface": "linear"}[name]
    own, faster = script(name, options), script(name, options | {"rate": 0.1})
    expected, straight = own.alone(), faster.alone()
    found = own.interrupt_each_step()
    assert [r["weights"] for r in found.values()] == [r["weights"] for r in expected.values()]
    assert {attempt["resume"] for attempt in box.attempts()[1:]} == {"same"}

    assert own.attempt(key="source", notices="*") == 75
    own.trail()
    assert faster.attempt("--checkpoint-from=source", key="branch") == 0
    found = faster.trail()
    assert [row["groups"] for row in found.values()] == [straight[s]["groups"] for s in found]
    assert 1 < len(found) < len(straight)
