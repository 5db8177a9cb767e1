"""An own loop beside PyTorch's groups and its distributed checkpoint."""

import pytest

from tests.servers import free_ports

pytestmark = [pytest.mark.e2e, pytest.mark.timeout(300)]
RANKS = """
import datetime, os, sys, time, respot, torch.distributed as dist
dist.init_process_group("gloo", timeout=datetime.timedelta(hours=1))
from respot.trainer.loop import vote
vote._CONNECTING = dist.distributed_c10d.default_pg_timeout = datetime.timedelta(seconds=2)
if sys.argv[1] == "no gloo" and dist.get_rank():
    os.environ["GLOO_SOCKET_IFNAME"] = "absent0"
task = respot.current()
for step in range(3):
    time.sleep(3 if (sys.argv[1], step, dist.get_rank()) == ("slow", 1, 0) else 0)
    assert vote.highest(dist.get_rank(), -dist.get_rank()) == [1, 0]
    task.should_save()
dist.barrier()
"""
LATE = """
import respot, threading, torch, torch.distributed.checkpoint as dcp
class Late(dcp.FileSystemWriter):
    def prepare_local_plan(self, plan):
        assert has_returned.wait(60)
        return super().prepare_local_plan(plan)
task, state, has_returned = respot.current(), {"weights": torch.zeros(3)}, threading.Event()
if task.resume_from:
    dcp.load(state, checkpoint_id=task.resume_from)
    print(state["weights"].tolist())
else:
    with task.checkpoint(1) as folder:
        dcp.async_save({"weights": torch.ones(3)}, storage_writer=Late(folder))
        has_returned.set()
    raise SystemExit(1)
"""


@pytest.mark.parametrize("trouble", ["no gloo", pytest.param("slow", marks=pytest.mark.thorough)])
def test_the_vote_works_wherever_the_scripts_own_group_does(box, trouble):
    box.write("ranks.py", RANKS)
    env = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_ports(1)[0])}
    both = 'RANK=1 python ranks.py "$0" & RANK=0 python ranks.py "$0" && wait $!'

    box.exec("sh", "-c", both, trouble, env=env | {"GLOO_SOCKET_IFNAME": "lo"})


def test_a_block_waits_for_a_save_in_the_background(box):
    box.exec("python", "-c", LATE, code=1)

    assert box.exec("python", "-c", LATE).stdout == "[1.0, 1.0, 1.0]\n"
