"""The real frameworks on the CPU, interrupted at chosen points, against an undisturbed run."""

import json

import pytest

from tests.sandbox import ROOT
from tests.servers import free_ports
from tests.trainer.frameworks.exactness import HF, LIGHTNING, older, undisturbed_and_interrupted

pytestmark = [pytest.mark.e2e, pytest.mark.timeout(600)]


@pytest.mark.thorough
def test_hugging_face_with_workers_under_a_wrapper_script(box):
    box.write(
        "wrapper.sh", 'set -e\npython hf.py --workers 1 "$@"\necho pushed >> "$PROBE/pushes"\n'
    )
    task = {"run": "bash wrapper.sh", "checkpoint": {"format": "huggingface", "resume_args": HF}}
    notices = "start accumulating-3 step-12 evaluating-15 saving-20 export"
    signals = " ".join(f"{point}:TERM" for point in notices.split())

    assert set(undisturbed_and_interrupted(box, task, f"{signals} step-27:KILL")) <= set(
        range(21, 28)
    )
    assert box.lines("exports") == ["40"]
    assert len(box.lines("pushes")) == 2  # once for each run


@pytest.mark.thorough
def test_hugging_face_under_torchrun_by_epoch_with_the_stated_callback_too(box):
    run = "torchrun --standalone --nproc-per-node 2 hf.py --by epoch --masked --stated"
    signals = "step-3:TERM step-12:TERM evaluating-24:TERM step-30:KILL"

    redone = undisturbed_and_interrupted(
        box, {"run": run, "checkpoint": {"resume_args": HF}}, signals
    )
    assert redone == list(range(25, 31))


@pytest.mark.thorough
def test_hugging_face_under_accelerate_on_two_nodes_with_workers_that_mask_at_random(box):
    run = (  # On the CPU, accelerate starts one process a machine.
        "RANK=$NODE_RANK WORLD_SIZE=2 LOCAL_RANK=0 LOCAL_WORLD_SIZE=1 accelerate launch --cpu "
        "--num_machines 2 --num_processes 2 --machine_rank $NODE_RANK "
        "--main_process_ip $MASTER_ADDR --main_process_port $MASTER_PORT "
        "hf.py --by epoch --workers 1 --masked"
    )
    task = {"run": run, "nodes": 2, "checkpoint": {"resume_args": HF}}

    assert undisturbed_and_interrupted(box, task, "step-23:TERM") == []


@pytest.mark.thorough
def test_the_last_transformers_4(box):
    task = {"run": "python hf.py --masked", "checkpoint": {"resume_args": HF}}
    signals = "accumulating-3:TERM evaluating-15:TERM"

    assert undisturbed_and_interrupted(box, task, signals, older("transformers-4.57")) == []


@pytest.mark.thorough
def test_trl_with_a_peft_adapter_and_no_resume_arguments(box):
    signals = "step-7:TERM step-23:KILL"

    assert undisturbed_and_interrupted(box, {"run": "python sft.py"}, signals)[-3:] == [21, 22, 23]


@pytest.mark.thorough
def test_the_oldest_lightning(box):
    task = {"run": "python lit.py", "checkpoint": {"resume_args": LIGHTNING}}
    signals = "step-10:TERM evaluating-15:TERM"

    assert undisturbed_and_interrupted(box, task, signals, older("lightning-2.2")) == []


@pytest.mark.thorough
def test_lightning_with_workers(box):
    task = {
        "run": "python lit.py --workers 1",
        "checkpoint": {"format": "lightning", "resume_args": LIGHTNING},
    }
    notices = "start accumulating-3 saving-5 step-9 evaluating-15 step-33 export"
    signals = " ".join(f"{point}:TERM" for point in notices.split())

    assert set(undisturbed_and_interrupted(box, task, f"{signals} step-27:KILL")) <= set(
        range(16, 28)
    )
    assert box.lines("exports") == ["done"]


@pytest.mark.thorough
def test_lightning_remembers_the_save_that_it_has_made_and_the_one_that_it_put_off(box):
    task = {"run": "python lit.py --early-best"}

    assert undisturbed_and_interrupted(box, task, "step-4:TERM step-22:TERM") == []
    result = json.loads((box.top / "interrupted-output/result.json").read_text())
    assert (result["last"], result["best"][1]) == (5, "by-step=5.ckpt")


@pytest.mark.thorough
def test_the_other_lightning_package_on_two_ranks_with_the_stated_callback(box):
    run = "python lit.py --devices 2 --package pytorch_lightning --stated"
    task = {"run": run, "checkpoint": {"resume_args": LIGHTNING, "hook": False}}

    assert undisturbed_and_interrupted(box, task, "step-4:TERM step-10:TERM step-23:TERM") == []


@pytest.mark.thorough
def test_plain_pytorch_on_two_nodes_where_only_the_second_is_interrupted(box):
    script = (ROOT / "examples/torchrun/train.py").read_text()
    script = script.replace("import respot\n", "import respot\nimport signals, json\n")
    script = script.replace(
        "    loss.backward()\n",
        '    loss.backward()\n    signals.note("steps", step)\n    signals.at(f"step-{step}")\n',
    )
    script = script.replace(
        "            dcp.save", '            signals.at(f"saving-{step}")\n            dcp.save'
    )
    script = script.replace("or step == args.steps", "or step % 10 == 0")
    script += "weights = json.dumps([p.tolist() for p in layers.parameters()])\n"
    script += '(task.output / "result.json").write_text(weights)\n'
    box.write("train.py", script)
    task = {"run": "torchrun --nproc-per-node 1 train.py --steps 40", "nodes": 2}
    signals = "step-3:TERM saving-10:TERM step-14:TERM step-17:TERM step-25:TERM saving-30:KILL"

    assert undisturbed_and_interrupted(box, task, signals) == list(range(26, 31))


def test_jax_processes_stop_at_one_step_though_one_has_the_notice(box):
    box.write(
        "train.py",
        """
        import itertools, os, jax, respot
        rank = int(os.environ["NODE_RANK"])
        jax.distributed.initialize(num_processes=int(os.environ["NNODES"]), process_id=rank)
        task = respot.current()
        for step in itertools.count(1):
            if task.should_save():
                with task.checkpoint(step) as folder:
                    (folder / str(rank)).write_text(str(step))
            if step == 5:
                print("training")
        """,
    )
    [port] = free_ports(1)
    env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    nodes = [
        box.start_exec("--nodes=2", f"--node-rank={r}", "python", "train.py", env=env)
        for r in (0, 1)
    ]
    nodes[1].expect("training")
    nodes[1].process.terminate()

    assert [node.wait() for node in nodes] == [75, 75]
    box.respot("checkpoints", "get", "--key=job", "--to=got")
    [folder] = (box.dir / "got").iterdir()
    assert [(folder / name).read_text() for name in "01"] == [folder.name.removeprefix("step-")] * 2
