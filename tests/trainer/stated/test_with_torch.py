"""`task.state` with PyTorch and JAX, beyond what the generated loops show."""

import json
import subprocess
import sys

import pytest

from tests.servers import free_ports
from tests.trainer.stated.test_loops import attempt, said, write

pytestmark = pytest.mark.e2e


def alone(box):
    return subprocess.check_output([sys.executable, "job.py"], cwd=box.dir, env=box.env, text=True)


def test_no_batch_is_loaded_again_and_the_files_load_without_respot(box):
    write(
        box,
        """
        import torch

        class Rows(torch.utils.data.Dataset):
            def __len__(self): return 12
            def __getitem__(self, index):
                os.write(1, f"loads {index}\\n".encode())
                return torch.randn(3)

        torch.manual_seed(0)
        model = torch.nn.Linear(3, 1, dtype=torch.bfloat16)
        optimizer = torch.optim.Adam(model.parameters())
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 100)
        odd = torch.eye(2).to_sparse()
        state = task.state(model=model, optimizer=optimizer, best=None, odd=odd)
        for index, x in task.enumerate(torch.utils.data.DataLoader(Rows(), 2, shuffle=True)):
            model(x.bfloat16()).sum().backward()
            optimizer.step(), optimizer.zero_grad(), schedule.step()
            state.best = state.best or __import__("copy").deepcopy(model)
            at(index)
        print("result", model.weight.tolist(), state.best.weight.tolist())
        """,
    )
    first, second, whole = attempt(box, notices="2"), attempt(box), alone(box)
    box.respot("checkpoints", "get", "--key=job", "--to=got")
    load = "from safetensors.torch import load_file\n"
    load += "print(load_file('rank-0.safetensors')['model.weight'].tolist())"
    weights = subprocess.check_output([sys.executable, "-c", load], cwd=box.dir / "got/step-6")

    assert said(second, ("loads", "result")) == said(whole, ("loads", "result"))[6:]
    assert said(whole, "result")[0].startswith(f"result {json.loads(weights)}")
    [warning] = said(first, "respot: warning")
    assert "a scheduler (StepLR) is not in `task.state`" in warning


@pytest.mark.thorough
def test_an_optimizer_a_scaler_and_a_model_that_are_left_out_are_named(box):
    write(
        box,
        """
        import torch
        models = [torch.nn.Linear(3, 1) for _ in range(2)]
        first = torch.optim.SGD(models[0].parameters())
        second, average = torch.optim.Adam(models[1].parameters()), torch.nn.Linear(3, 1)
        scaler = torch.amp.GradScaler("cpu")
        task.state(first=first)
        for _ in task.each(range(2)):
            scaler.scale(sum(model(torch.ones(3)).sum() for model in models)).backward()
            first.step(), second.step()
            average.weight.data.lerp_(models[0].weight.data, 0.1)
        """,
    )
    text = attempt(box)

    for what in (
        "optimizer (Adam)",
        "a scaler (GradScaler)",
        "model that an optimizer (SGD) trains",
    ):
        assert f"{what} is not in `task.state`" in text
    assert "the loop carries `average`" in text


@pytest.mark.thorough
def test_accelerates_own_accumulation_goes_on(box):
    write(
        box,
        """
        import accelerate, torch
        torch.manual_seed(0)
        wrapper = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=3)
        optimizer = torch.optim.Adam((model := torch.nn.Linear(3, 1)).parameters())
        loader = torch.utils.data.DataLoader(torch.randn(14, 3), 2, shuffle=True)
        model, optimizer, loader = wrapper.prepare(model, optimizer, loader)
        task.state(model=model, optimizer=optimizer)
        for epoch in task.each(range(2)):
            for index, x in task.enumerate(loader):
                with wrapper.accumulate(model):
                    wrapper.backward(model(x).square().sum())
                    optimizer.step(), optimizer.zero_grad()
                at(f"{epoch}.{index}")
        print("result", model.weight.tolist())
        """,
    )
    text = "".join(attempt(box, notices=point) for point in ("0.3", "1.5", ""))

    assert said(text, ("at", "result")) == alone(box).splitlines()


def test_jax_pytrees_come_back_with_their_keys_types_and_shardings(box):
    write(
        box,
        """
        os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
        import dataclasses, jax, jax.numpy as jnp, optax

        @jax.tree_util.register_dataclass
        @dataclasses.dataclass(frozen=True)
        class Trained:
            weights: dict
            moments: tuple
            rule: optax.GradientTransformation = dataclasses.field(metadata={"static": True})

        mesh = jax.sharding.Mesh(jax.devices(), "x")
        rows = jax.device_put(jnp.ones((4, 2)), jax.NamedSharding(mesh, jax.P("x")))
        weights, rule = {"w": rows, "b": jnp.ones(2, jnp.bfloat16)}, optax.adam(0.1)
        first = Trained(weights, rule.init(weights), rule)
        state = task.state(own=first, average=weights, key=jax.random.key(0))

        @jax.jit
        def step(own, key):
            loss = lambda w: ((w["w"] + w["b"] + jax.random.normal(key)) ** 2).sum()
            slope = jax.grad(loss)(own.weights)
            change, moments = own.rule.update(slope, own.moments)
            return Trained(optax.apply_updates(own.weights, change), moments, own.rule)

        for turn in task.each(range(5)):
            state.key, key = jax.random.split(state.key)
            state.own = step(state.own, key)
            state.average = jax.tree.map(lambda a, b: (a + b) / 2, state.average, state.own.weights)
            at(turn)
        devices = len(state.own.weights["w"].devices())
        values = jax.tree.map(lambda a: (a.tolist(), a.dtype), [state.average, weights])
        print("result", values, devices)
        """,
    )
    text = attempt(box, notices="2") + attempt(box)

    assert said(text, ("at", "result")) == alone(box).splitlines()


@pytest.mark.thorough
def test_with_no_room_for_a_copy_it_saves_in_place_and_says_so(box):
    write(
        box,
        """
        import numpy, resource
        state = task.state(weights=numpy.zeros(50 << 20))
        for turn in task.each(range(2)):
            used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + (200 << 20), -1))
            time.sleep(0.01)
        """,
    )

    assert "no room in memory for a copy of the state (419 MB)" in attempt(box, "--every=0.001")
    assert box.checkpoints()[-1]["step"] == 2


@pytest.mark.gpu
def test_on_a_gpu_rounding_is_no_difference_and_a_lost_state_is(box, pytestconfig):
    if not pytestconfig.getoption("--gpu"):
        pytest.skip("it needs a GPU")
    write(
        box,
        """
        import torch
        torch.manual_seed(0)
        values = torch.rand(1 << 22, device="cuda")
        places = torch.zeros_like(values, dtype=int)
        weight = torch.ones(1, device="cuda")
        task.state(**({"weight": weight} if os.environ["RESPOT_KEY"] == "keeps" else {}))
        for turn in task.each(range(2)):
            weight += 1
        for turn in task.each(range(3)):
            loss = torch.zeros(1, device="cuda").index_add(0, places, values * weight).item()
            print("loss", loss), task.log({"loss": loss})  # Its sum has another order each time.
            if os.environ["RESPOT_ATTEMPT"] == "0":
                sys.exit(1)
        """,
    )
    for key, verdict in (("keeps", "same"), ("forgets", "differs")):
        first, second = attempt(box, key=key, code=1), attempt(box, key=key)

        assert said(first, "loss")[0] != said(second, "loss")[0]
        assert box.attempts(key)[1]["resume"] == verdict


@pytest.mark.parametrize("lasts", [pytest.param(False, marks=pytest.mark.thorough), True])
def test_workers_that_draw_go_on_at_any_batch_and_load_none_again(box, lasts):
    write(
        box,
        f"""
        import numpy, torch, types

        class Rows(torch.utils.data.Dataset):
            def __len__(self): return 14
            def __getitem__(self, index):
                os.write(1, f"loads {{index}}\\n".encode())
                own = self.transform.steps[0].random() + torch.utils.data.get_worker_info().seed % 7
                return torch.rand(1) + (random.random() + numpy.random.rand()) * (index % 2) + own

        torch.manual_seed(0)
        rows = Rows()
        rows.transform = types.SimpleNamespace(steps=[numpy.random.default_rng(0)])
        loader = torch.utils.data.DataLoader(rows, num_workers=3, persistent_workers={lasts})
        for epoch in task.each(range(3)):
            for index, x in task.enumerate(loader):
                os.write(1, f"has {{x.item()}}\\n".encode())
                for _ in task.each(range(2 * (index == 8))):
                    at(f"{{epoch}}.inner")
                at(f"{{epoch}}.{{index}}")
        """,
    )
    texts = [attempt(box, notices=point) for point in ("0.0", "0.3", "0.4", "1.inner", "2.6", "")]

    found = [*dict.fromkeys(said("".join(texts), "has"))]
    assert found == said(alone(box), "has")
    assert min(int(line.split()[1]) for line in said(texts[-1], "loads")) == 7
    assert said(texts[4], "loads")[0] in ("loads 8", "loads 9", "loads 10")
    assert {attempt["resume"] for attempt in box.attempts()[1:]} == {"same"}


@pytest.mark.thorough
def test_ranks_that_append_to_one_file_have_each_line_once(box):
    write(
        box,
        """
        import io, torch.distributed as dist
        dist.init_process_group("gloo")
        rank = dist.get_rank()

        class Late(io.TextIOWrapper):
            def flush(self):
                time.sleep(0.2 * rank), super().flush()

        with Late(open(task.output / "out", "ab")) as out:
            for turn in task.each(range(4)):
                out.write(f"{rank}/{turn}\\n")
                rank or at(turn)
        """,
    )
    box.dir.joinpath("job.py").rename(box.dir / "rank.py")
    [port] = free_ports(1)
    flags = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}", "rank.py"]
    box.write("job.py", f"import torch.distributed.run as run; run.main({flags})")
    attempt(box, notices="1"), attempt(box)
    box.respot("get", "--key=job", "--to=got")
    lines = (box.dir / "got/out").read_text().split()

    assert sorted(lines) == [f"{rank}/{turn}" for rank in (0, 1) for turn in range(4)]
