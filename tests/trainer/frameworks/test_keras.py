"""Keras scripts, which need not know of checkpoints at all."""

import re

import pytest

from tests.trainer.frameworks.exactness import undisturbed_and_interrupted

pytestmark = [pytest.mark.e2e, pytest.mark.timeout(600)]


@pytest.mark.parametrize(
    ("back_end", "signals", "twice"),
    [
        ("jax", "step-6:TERM step-28:TERM export:TERM", []),
        pytest.param(
            "torch", "step-30:TERM step-33:KILL", [31, 32, 33], marks=pytest.mark.thorough
        ),
    ],
)
def test_two_fits_keep_their_data_their_dropout_and_their_callbacks(box, back_end, signals, twice):
    box.add("ker.py")
    task, env = {"run": "python ker.py"}, {"KERAS_BACKEND": back_end}

    assert undisturbed_and_interrupted(box, task, signals, env) == twice


@pytest.mark.thorough
def test_a_stream_resumes_and_what_cannot_is_named_and_trains_to_its_end(box):
    box.add("signals.py")
    box.write(
        "odd.py",
        """
        import keras, numpy, signals

        def batches(seed):
            random = numpy.random.default_rng(seed)
            while True:
                yield random.normal(size=(4, 3)), random.normal(size=(4, 1))

        class Holder(keras.callbacks.Callback):
            def on_train_batch_begin(self, batch, logs=None):
                self.thing = object()
                signals.at(f"{self.model.name}-{int(self.model.optimizer.iterations)}")

        def fit(model, seed, **more):
            model.fit(batches(seed), steps_per_epoch=4, shuffle=False, verbose=0, **more)

        def made(name):
            model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)], name=name)
            model.compile("sgd", "mse", steps_per_execution=2)
            return model

        fit(seeded := made("seeded"), 1, epochs=3, callbacks=[Holder()])
        fit(unseeded := made("unseeded"), None, epochs=3, callbacks=[Holder()])
        looped = made("looped")
        for _ in range(3):
            fit(looped, 1)
        print("trained", *(int(m.optimizer.iterations) for m in (seeded, unseeded, looped)))
        """,
    )
    (box.probe / "signals").write_text("seeded-4:TERM unseeded-4:TERM")
    env = {"KERAS_BACKEND": "jax"}
    first, second, third = (box.exec("python", "odd.py", env=env, code=c) for c in (75, 75, 0))

    assert "will not restore Holder.thing" in first.stderr
    assert "resumes from step 6" in second.stderr and "differs" not in second.stderr
    assert "on this resume, the next batch differs" in third.stderr
    assert "calls `fit` on one model in a loop, so respot only watches" in third.stderr
    assert "trained 12 12 12" in third.stdout

    served = box.exec("--resume-args=--load {path}", "python", "odd.py", env=env, key="own")
    assert "has `resume_args`" in served.stderr and "trained 12 12 12" in served.stdout
    assert box.checkpoints("own") == []


@pytest.mark.thorough
def test_a_branch_takes_its_new_rate_at_the_sources_step(box):
    box.add("signals.py")
    box.write(
        "rate.py",
        """
        import sys, keras, numpy, signals

        class Teller(keras.callbacks.Callback):
            def on_train_batch_begin(self, batch, logs=None):
                step, rate = int(optimizer.iterations), float(optimizer.learning_rate)
                print(f"step {step} at {rate:.3f}")
                signals.at(f"step-{step}")

        model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
        model.compile(optimizer := keras.optimizers.Adam(float(sys.argv[1])), "mse")
        model.fit(*[numpy.ones((8, n)) for n in (3, 1)], 2, 2, verbose=0, callbacks=[Teller()])
        """,
    )
    (box.probe / "signals").write_text("step-5:TERM")
    box.env["KERAS_BACKEND"] = "torch"
    box.exec("python", "rate.py", "0.01", key="source", code=75)
    done = box.exec("--checkpoint-from=source", "python", "rate.py", "0.1")

    assert re.findall(r"step \d+ at .*", done.stdout)[-2:] == ["step 6 at 0.100", "step 7 at 0.100"]
    assert "step 0 at" not in done.stdout
    assert "the script has changed the learning rate from 0.01 to 0.1" in done.stderr
