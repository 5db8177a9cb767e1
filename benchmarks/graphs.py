"""A graph of 10,000 tasks, beside Mozilla's taskgraph on the same graph.

It has 5,000 tasks, and 5,000 that each need one of those. taskgraph has its default loader.
`graph` is set beside `taskgraph full`, and `render` beside `taskgraph full --json`.
"""

import subprocess

import yaml

from benchmarks.measuring import medians, report, sandbox, timed
from tests.sandbox import BIN, RESPOT

ROUNDS = 11
PIPELINE = """
name: p
store: s3://models/p
vars: {count: 5000}
taskcluster: {queue: p/cpu}
defaults:
  image: box
  matrix: {n: "{{ range(count) | list }}"}
tasks:
  first: {run: "python work.py --shard {{ n }} --out {{ output }}"}
  second:
    needs: first
    run: python work.py {{ inputs.first }} --shard {{ n }} --out {{ output }}
"""
TRANSFORM = """
def transforms(config, tasks):
    for task in tasks:
        for n in range(5000):
            command = f"python work.py --shard {n} --out output"
            own = {"name": str(n), "description": "", "worker-type": "cpu"}
            own["worker"] = {"docker-image": "box", "max-run-time": 86400}
            own["run"] = {"using": "run-task", "checkout": False, "command": command}
            needs = {"first": f"first-{n}"} if config.kind == "second" else {}
            yield own | {"dependencies": needs}
"""


def write_projects(box):
    box.pipeline(PIPELINE)
    box.write("work.py", "print('work')")
    alias = {
        "provisioner": "p",
        "worker-type": "cpu",
        "os": "linux",
        "implementation": "docker-worker",
    }
    config = {"trust-domain": "p", "task-priority": "low", "workers": {"aliases": {"cpu": alias}}}
    config["taskgraph"] = {"repositories": {"p": {"name": "p"}}}
    box.write("taskcluster/config.yml", yaml.safe_dump(config))
    box.write("taskcluster/shards.py", TRANSFORM)
    for name, needs in (("first", []), ("second", ["first"])):
        kind = {"kind-dependencies": needs, "transforms": ["shards"], "tasks": {"all": {}}}
        box.write(f"taskcluster/kinds/{name}/kind.yml", yaml.safe_dump(kind))
    git = "git init -q && git remote add origin https://github.com/acme/p && git add . && "
    git += "git -c user.name=t -c user.email=t@example.com commit -qm."
    subprocess.run(git, shell=True, cwd=box.dir, check=True)


def main():
    with sandbox() as box:
        write_projects(box)
        theirs = subprocess.run(
            [BIN / "taskgraph", "full"], cwd=box.dir, env=box.env, capture_output=True
        )
        assert len(theirs.stdout.split()) == len(box.keys()) == 10_000, theirs.stderr
        commands = {
            "graph": [*RESPOT, "graph"],
            "taskcluster": [*RESPOT, "render", "--to=taskcluster"],
            "kubernetes": [*RESPOT, "render", "--to=kubernetes"],
            "full": [BIN / "taskgraph", "full"],
            "json": [BIN / "taskgraph", "full", "--json"],
        }
        found = medians({n: lambda _, c=c: timed(c, box) for n, c in commands.items()}, ROUNDS)
    report("`graph` of 10,000 tasks", found["graph"], "taskgraph", found["full"], 0.5)
    for name in ("taskcluster", "kubernetes"):
        report(f"`render --to {name}` of them", found[name], "taskgraph", found["json"], 1)


if __name__ == "__main__":
    main()
