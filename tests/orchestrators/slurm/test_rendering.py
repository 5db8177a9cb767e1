import shlex

import pytest

from respot.orchestrators.slurm.srun_line import split


def script(box, task, code=0):
    box.pipeline(f"name: p\nstore: s3://b/p\ntasks: {{t: {{run: x, {task}}}}}")
    done = box.respot("render", "--to=slurm", code=code)
    return done.stderr if code else done.stdout


def test_resources_and_the_block_become_flags(box):
    block = "partition: a, on_demand_partition: b, account: c, qos: d, time: 4h, options: -C x"
    resources = "cpu: 1500m, memory: 2Gi, gpu: 4"
    text = script(box, f"nodes: 2, spot: never, resources: {{{resources}}}, slurm: {{{block}}}")

    flags = [line.removeprefix("#SBATCH ") for line in text.splitlines() if "#SBATCH" in line]
    assert " ".join(flags[3:]) == (
        "--partition=b --account=c --qos=d --time=4:00:00 --nodes=2 --ntasks-per-node=1 "
        "--cpus-per-task=2 --mem=2048M --gres=gpu:4 --requeue -C x"
    )


@pytest.mark.parametrize(
    ("container", "words"),
    [("apptainer", "/.respot/slurm docker://r.example/i:1 sh -c"), ("pyxis", "=r.example#i:1")],
)
def test_an_image_runs_in_the_sites_kind_of_container(box, container, words):
    assert words in script(box, f"image: 'r.example/i:1', slurm: {{container: {container}}}")


def test_a_time_needs_its_unit_as_slurm_and_respot_would_differ(box):
    assert "must be a time with its unit" in script(box, "slurm: {time: 240}", code=2)
    assert "--time=1-12:00:00" in script(box, "slurm: {time: 1-12:00:00}")
    assert "--time=4:00:00" in script(box, "slurm: {time: 4:00:00}")


@pytest.mark.parametrize(
    "options",
    [
        "",
        "-n 2 -N2",
        "--ntasks 2 --label",
        "-lJ test",
        "-K -u",
        "--job-name=x --exclusive",
        "-v --",
    ],
)
def test_sruns_options_are_told_from_its_command(options):
    own = ["/bin/srun", *shlex.split(options)]

    assert split([*own, "python", "-u", "a.py"]) == (own, ["python", "-u", "a.py"])
    assert split(own) is None
