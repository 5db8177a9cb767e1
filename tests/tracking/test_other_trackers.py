"""TensorBoard's own reader, and a real MLflow server."""

import csv
import json
import signal
import urllib.request

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests import servers
from tests.sandbox import until

pytestmark = [pytest.mark.e2e, pytest.mark.timeout(240)]


@pytest.fixture(scope="module")
def mlflow():
    with servers.mlflow() as url:

        def call(path, **body):
            data = json.dumps(body).encode() if body else None
            request = urllib.request.Request(
                f"{url}/api/2.0/mlflow/{path}", data, {"Content-Type": "application/json"}
            )
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                request
            ) as reply:
                return json.load(reply)

        call.url = url
        yield call


def mlflow_runs(mlflow, experiment):
    found = mlflow(f"experiments/get-by-name?experiment_name={experiment}")["experiment"]
    return mlflow("runs/search", experiment_ids=[found["experiment_id"]]).get("runs", [])


def mlflow_history(mlflow, run, name="by"):
    path = f"metrics/get-history?run_id={run['info']['run_id']}&metric_key={name}&max_results=1000"
    return sorted((m["step"], m["value"]) for m in mlflow(path).get("metrics", []))


@pytest.mark.parametrize(
    "beside",
    [
        *(pytest.param(mode, marks=pytest.mark.thorough) for mode in ("disabled", "online")),
        "hanging",
    ],
)
def test_both_get_each_step_once_alone_or_beside_wandb(box, wandb, mlflow, beside):
    wandb.set_fault(hang=beside == "hanging")
    box.write(
        "tracking.yaml",
        f"""
        tracking:
          wandb: {{mode: {"disabled" if beside == "disabled" else "online"}, send: committed}}
          tensorboard: {{dir: boards}}
          mlflow: {{uri: "{mlflow.url}", experiment: {beside}}}
        """,
    )
    box.pipeline(
        "name: p\ninclude: tracking.yaml\ntasks:\n  train: {run: python curve.py hold=15}\n"
    )
    running = box.start("run")
    running.expect_all("holding", "is in the store")
    until(lambda: any(f.stat().st_size > 300 for f in box.dir.glob("boards/*/*")), "events")
    box.entrypoint("train").send_signal(signal.SIGKILL)
    assert running.wait() == 0
    box.respot("sync", code=1 if beside == "hanging" else 0)

    expected = [(row["step"], row["metrics"]["by"]) for row in box.curve("train")]
    assert len(expected) == 30
    [folder] = (box.dir / "boards").iterdir()
    assert [
        (e.step, e.value) for e in EventAccumulator(str(folder)).Reload().Scalars("by")
    ] == expected
    [run] = mlflow_runs(mlflow, beside)
    assert (run["info"]["run_name"], run["info"]["status"]) == ("train", "FINISHED")
    assert mlflow_history(mlflow, run) == expected
    assert [len(run.received) for run in wandb.runs.values()] == [30] * (beside == "online")
    assert "note" not in box.respot("run").stdout


def test_a_tracker_that_is_down_or_missing_stops_nothing(box):
    box.add("curve.py")
    box.write("hidden/tensorboard/__init__.py", "raise ImportError('No module named tensorboard')")
    flags = ["--mlflow-uri=http://127.0.0.1:1", "--tensorboard-dir=boards"]
    done = box.exec(*flags, "python", "curve.py", env={"PYTHONPATH": str(box.dir / "hidden")})

    assert "install respot[tensorboard]" in done.stderr
    assert "cannot send to mlflow" in done.stderr


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("how", "steps"),
    [
        ("plain", range(1, 21)),
        pytest.param("lightning", range(20), marks=pytest.mark.thorough),
        pytest.param("huggingface", range(1, 21), marks=pytest.mark.thorough),
    ],
)
def test_a_scripts_own_loggers_go_on_where_they_were(box, mlflow, how, steps):
    box.add("loggers.py", "signals.py")
    box.env |= {"MLFLOW_TRACKING_URI": mlflow.url, "MLFLOW_DISABLE_TELEMETRY": "true"}
    (box.probe / "signals").write_text("step-7:TERM step-14:KILL")
    box.exec("python", "loggers.py", how, code=75)
    assert [run["info"]["status"] for run in mlflow_runs(mlflow, how)] == ["KILLED"]
    box.exec("python", "loggers.py", how, code=None)
    assert "respot: warning" not in box.exec("python", "loggers.py", how).stderr
    box.respot("get", "--key=job", "--to=got")

    [run] = mlflow_runs(mlflow, how)
    assert run["info"]["status"] == "FINISHED"
    assert [step for step, _ in mlflow_history(mlflow, run, "loss")] == list(steps)
    if how != "plain":
        [folder] = {file.parent for file in box.dir.glob("got/**/*tfevents*")}
        events = EventAccumulator(str(folder), purge_orphaned_data=False).Reload()
        assert [e.step for e in events.Scalars("train/loss" if steps[0] else "loss")] == list(steps)
    if how == "lightning":
        assert [e.step for e in events.Scalars("mean")] == [4, 9, 14, 19]
        tables = sorted(box.dir.glob("got/**/metrics.csv"))
        assert [table.parent.name for table in tables] == ["mine", "version_0"]
        for rows in (list(csv.DictReader(table.read_text().splitlines())) for table in tables):
            assert [int(row["step"]) for row in rows if row["loss"]] == list(steps)
            assert [int(row["step"]) for row in rows if row["mean"]] == [4, 9, 14, 19]


@pytest.mark.thorough
@pytest.mark.timeout(300)
def test_lightnings_cli_writes_only_over_a_config_of_an_earlier_attempt(box):
    script = """
import lightning
from lightning.pytorch import cli
parser, trainer = cli.LightningArgumentParser(), lightning.Trainer(logger=False)
try:
    cli.SaveConfigCallback(parser, parser.parse_args([])).setup(trainer, None, "fit")
except RuntimeError:
    exit("it is refused")
exit("it has begun")
"""
    mine = box.write("config.yaml", "mine")
    said = [box.exec("python", "-c", script, code=1).stderr for _ in range(2)]
    assert mine.read_text() == "mine"
    mine.unlink()
    said += [box.exec("python", "-c", script, code=1).stderr for _ in range(2)]

    assert ["it has begun\n" in text for text in said] == [False, False, True, True]
