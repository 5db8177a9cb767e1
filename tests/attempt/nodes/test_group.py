"""Several nodes, each a real entrypoint with its own folder, and only the store between them."""

import signal

import pytest

from tests.sandbox import until

pytestmark = pytest.mark.e2e


def start(box, *arguments, ranks=(0, 1)):
    return [box.start_exec("--nodes=2", f"--node-rank={r}", *arguments) for r in ranks]


def idle(box, *options):
    box.add("stepper.py")
    nodes = start(box, *options, "python", "stepper.py")
    for node in nodes:
        node.expect("idle")
    return nodes


def stored(box):
    folder = box.top / f"got-{len(list(box.top.glob('got-*')))}"
    box.respot("checkpoints", "get", *box.store, "--key=job", "--to", folder)
    return {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.parametrize("noticed", [0, 1])
def test_a_notice_on_one_node_saves_the_files_of_all(box, place, noticed):
    nodes = idle(box)
    nodes[noticed].signal(signal.SIGTERM)

    assert [node.wait() for node in nodes] == [75, 75]
    assert stored(box) == {"step-1/node-0": "1", "step-1/node-1": "1"}
    look = 'echo "has" $(ls "$RESPOT_RESUME_FROM"); touch "$RESPOT_OUTPUT_DIR/by-$NODE_RANK"'
    for node in (again := start(box, "sh", "-c", look)):
        assert node.wait() == 0
    assert all("has node-0 node-1" in node.output for node in again)
    box.respot("get", *box.store, "--key=job", "--to", box.top / "output")
    assert sorted(path.name for path in (box.top / "output").iterdir()) == ["by-0", "by-1"]
    assert "has node-0" in box.respot("logs", *box.store, "--key=job", "--role=node-1").stdout


def test_nodes_that_share_a_checkpoint_folder_restore_it_once(box):
    script = """
    cd shared; echo has $(ls); [ -d step-1 ] && [ $RESPOT_ATTEMPT = 1 ] && exit 0
    mkdir -p step-1; echo x > step-1/$NODE_RANK
    until [ -e step-1/0 -a -e step-1/1 ]; do sleep 0.05; done
    [ $NODE_RANK = 1 ] || touch step-1/ok
    sleep 1000
    """
    flags = ("--checkpoint-dir=shared", "--checkpoint-format=marker:ok")
    nodes = start(box, *flags, "sh", "-c", script)
    nodes[0].expect("is in the store")
    nodes[0].signal(signal.SIGTERM)
    assert [node.wait() for node in nodes] == [75, 75]
    nodes = start(box, *flags, "sh", "-c", script)
    assert [node.wait() for node in nodes] == [0, 0]

    assert sorted(stored(box)) == ["step-1/0", "step-1/1", "step-1/ok"]
    assert ["resumes from" in node.output for node in nodes] == [True, False]
    assert all("has step-1" in node.output for node in nodes)


@pytest.mark.parametrize("crashing", [0, 1])
def test_one_nodes_crash_ends_all_with_its_code_and_counts_once(box, crashing):
    script = f"[ $NODE_RANK != {crashing} ] || exit 9; sleep 1000"
    codes = [
        [node.wait() for node in start(box, "--retries=1", "sh", "-c", script)] for _ in range(2)
    ]

    assert codes == [[75, 75], [9, 9]]
    assert f"node {crashing}: the command exited with 9" in box.attempts()[-1]["reason"]


@pytest.mark.parametrize("lost", [0, 1])
def test_a_lost_node_costs_no_retry_though_its_peer_crashes(box, lost):
    script = 'echo up; until [ -e "$PROBE/reset" ]; do sleep 0.05; done; exit 1'
    nodes = start(box, "sh", "-c", script)
    for node in nodes:
        node.expect("up")
    nodes[lost].process.kill()
    nodes[lost].wait()
    (box.probe / "reset").touch()

    assert nodes[1 - lost].wait() == 75
    assert f"node {lost} is lost" in nodes[1 - lost].output


def test_a_replaced_node_restarts_its_peer_and_waits_for_it(box):
    nodes = idle(box)
    nodes[1].process.kill()
    nodes[1].wait()
    [second] = start(box, "python", "stepper.py", ranks=[1])
    assert nodes[0].wait() == 75
    (box.probe / "go").touch()
    [first] = start(box, "python", "stepper.py", ranks=[0])

    assert (first.wait(), second.wait()) == (0, 0)
    assert box.outcomes() == ["interrupted", "done"]


def test_a_checkpoint_that_lacks_a_nodes_files_is_not_committed(box):
    nodes = idle(box, "--grace=3")
    nodes[1].signal(signal.SIGSTOP)
    nodes[0].signal(signal.SIGTERM)

    assert nodes[0].wait() == 75
    assert box.checkpoints() == []
    nodes[1].process.kill()
    nodes[1].wait()


def test_while_nothing_happens_a_node_asks_for_little_but_one_object(box, s3):
    def count(request, forward):
        asked.append((request.method, request.path.rpartition("/")[2]))
        return forward(request)

    nodes, asked = idle(box), []
    s3.proxy.fault = count
    until(lambda: [name for _, name in asked[-8:]].count("alarm.json") == 4, "them to settle")
    asked.clear()
    until(lambda: asked.count(("GET", "alarm.json")) >= 10, "ten polls")

    assert len(asked) < 35 and [method for method, _ in asked].count("PUT") < 6
    (box.probe / "go").touch()
    assert [node.wait() for node in nodes] == [0, 0]


def test_a_node_that_waits_alone_claims_nothing_and_heeds_a_notice(box):
    [node] = start(box, "true", ranks=[0])
    node.expect("waiting for node 1")
    node.signal(signal.SIGTERM)

    assert node.wait() == 75
    assert not list(box.dir.rglob("journal"))


def test_run_starts_every_node_and_restarts_all_when_one_is_killed(box):
    box.add("stepper.py")
    box.pipeline("name: p\ntasks:\n  t: {run: python stepper.py, nodes: 2, retries: 0}")
    run = box.start("run")
    until(lambda: len(box.lines("starts")) == 2, "both nodes")
    box.processes(lambda words: "--node-rank=1" in words)[0].kill()
    until(lambda: len(box.lines("starts")) == 4, "both nodes again")
    (box.probe / "go").touch()

    assert run.wait() == 0
    assert "t | [node 1] idle at step 1" in run.output


def test_two_nodes_that_write_one_name_each_get_their_own_back(box):
    script = """
import os, respot
task, node = respot.current(), os.environ["NODE_RANK"]
if task.resume_from:
    print("has", (task.resume_from / "loader").read_text(), (task.output / "log").read_text())
    raise SystemExit
(task.output / "log").write_text(node)
with task.checkpoint(1) as folder:
    (folder / "loader").write_text(node)
os.system("sleep 1000")
"""
    nodes = start(box, "--grace=2", "python", "-c", script)
    nodes[0].expect("is in the store")
    nodes[0].signal(signal.SIGTERM)
    assert [node.wait() for node in nodes] == [75, 75]

    nodes = start(box, "python", "-c", script)
    assert [node.wait() for node in nodes] == [0, 0]
    assert ["has 0 0" in nodes[0].output, "has 1 1" in nodes[1].output] == [True, True]
    assert "the output has .respot-nodes/1/log beside node 0's" in nodes[0].output


SLOW = """
import os, sys, time, zipfile
node, probe = os.environ["NODE_RANK"], os.environ["PROBE"]
os.chdir(os.environ["RESPOT_CHECKPOINT_DIR"])
for step in (1, 2):
    while not os.path.exists(f"{probe}/{node}-{step}"):
        time.sleep(0.01)
    os.makedirs(folder := sys.argv[1].format(step), exist_ok=True)
    open(f"{folder}/rank{node}.pt", "w").write(str(step))
time.sleep(1000)
"""


@pytest.mark.parametrize("folder", ["step-{}", "last"])
def test_a_watched_save_is_complete_only_when_the_slower_node_has_its_part(box, folder):
    nodes = start(box, "--debug", "python", "-c", SLOW, folder)
    expected = {}
    for step in (1, 2):
        (box.probe / f"0-{step}").touch()
        nodes[0].expect("is complete")
        until(lambda: list(box.dir.rglob("request.json")), "node 0 to ask")
        assert len(box.checkpoints()) == step - 1
        (box.probe / f"1-{step}").touch()
        nodes[0].expect("is in the store")
        expected |= {f"{folder.format(step)}/rank{n}.pt": str(step) for n in (0, 1)}
        assert stored(box) == expected
        until(lambda: not list(box.dir.rglob("request.json")), "node 0 to tidy up")
    nodes[0].signal(signal.SIGTERM)
    assert [node.wait() for node in nodes] == [75, 75]


def test_a_node_that_saves_nothing_holds_no_checkpoint_back(box):
    script = '[ $NODE_RANK = 1 ] || echo 1 > "$RESPOT_CHECKPOINT_DIR/last.pt"; sleep 1000'
    nodes = start(box, "sh", "-c", script)
    nodes[0].expect("is in the store")
    nodes[0].signal(signal.SIGTERM)

    assert [node.wait() for node in nodes] == [75, 75]
    assert stored(box) == {"last.pt": "1\n"}


def test_a_callbacks_save_that_only_the_first_node_writes_keeps_the_others_files_too(box):
    script = """
import os, time
from respot.trainer.frameworks.client import CallbackClient
client, node = CallbackClient("lightning", "", True), os.environ["NODE_RANK"]
client.begin(0, False)
(client.folder / ("step=1.ckpt" if node == "0" else "position")).write_text(node)
client.saved(client.folder / "step=1.ckpt", 1, 0)
time.sleep(1000)
"""
    nodes = start(box, "--grace=2", "python", "-c", script)
    nodes[0].expect("is in the store")
    both = {"step=1.ckpt": "0", "position": "1"}
    until(lambda: both.items() <= stored(box).items(), "both nodes' files")
    nodes[0].signal(signal.SIGTERM)

    assert [node.wait() for node in nodes] == [75, 75]
    assert "not stored" not in nodes[1].output
