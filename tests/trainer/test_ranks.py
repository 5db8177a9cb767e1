import pytest

from respot.trainer.ranks import is_lead


@pytest.mark.parametrize(
    ("variables", "leads"),
    [
        ("", "first last"),
        ("RANK=0 WORLD_SIZE=4 SLURM_PROCID=3", "first"),
        ("RANK=3 WORLD_SIZE=4 LOCAL_RANK=0", "last"),
        ("LOCAL_RANK=1 WORLD_SIZE=4", ""),
        ("SLURM_PROCID=0 SLURM_NTASKS=4", "first last"),  # the batch script itself
        ("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2", "first"),
        ("SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2", "last"),
        ("OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=3 SLURM_PROCID=0", ""),
        ("PMI_RANK=2 PMI_SIZE=3", "last"),
        ("JOB_COMPLETION_INDEX=0", "first last"),
        ("JOB_COMPLETION_INDEX=2", ""),
        ("RANK=16", "first last"),  # LoRA's
        ("RANK=16 WORLD_SIZE=2 LOCAL_RANK=0", "first"),
        ("RANK=16 NODE_RANK=1 NNODES=2 MASTER_ADDR=job-0", "last"),
        ("LOCAL_RANK=1", "first last"),
    ],
)
def test_each_launchers_variables_tell_which_rank_leads(variables, leads):
    environment = dict(pair.split("=") for pair in variables.split())

    assert [policy for policy in ("first", "last") if is_lead(environment, policy)] == leads.split()
