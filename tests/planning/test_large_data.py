"""Inputs that are used in place, and the cache."""

import json
import shutil
import subprocess

import pytest

from respot.store.backends.bucket import Bucket
from respot.store.inputs.sources import Input, inputs_name


def format_of(place):
    return json.loads(place.objects.read("respot.json"))["format"]


def test_a_path_is_handed_over_and_counts_by_its_listing(box, folder_place):
    (corpus := box.top / "it's a corpus").mkdir()
    (corpus / "shard").write_text("words")
    box.pipeline(f"""
        name: p
        tasks:
          t:
            data: {{corpus: {{at: "{corpus}", in_place: true}}}}
            run: echo {{{{ inputs.corpus }}}} >> $PROBE/ran
    """)
    box.respot("run", *box.store)
    keys = box.keys()
    corpus.rename(box.top / "unmounted")  # as on a laptop
    assert (box.keys(), "cached" in box.respot("run", *box.store).stdout) == (keys, True)

    (box.top / "unmounted").rename(corpus)
    (corpus / "shard").write_text("other")
    assert "corpus/shard has changed" in box.respot("run", *box.store).stdout
    assert box.lines("ran") == [str(corpus)] * 2
    assert (folder_place.objects.walk("data"), format_of(folder_place)) == ([], 2)


def test_a_buckets_address_is_handed_over_and_nothing_is_read(box, s3):
    Bucket(url := f"{s3.url}/corpus").write("shard", b"words")
    read = []
    s3.proxy.fault = lambda request, forward: read.append(request.path) or forward(request)
    text = """
        name: p
        tasks:
          t:
            data: {c: {at: "%s", in_place: %s}}
            run: echo {{ inputs.c }} >> $PROBE/ran
    """
    box.pipeline(text % (url, "true"))
    box.respot("run", *box.store)
    assert not [path for path in read if path.endswith("/shard")]

    box.pipeline(text % (url, "false"))
    box.respot("run", *box.store)
    assert box.lines("ran") == [url]


MAKER = """
import respot, sys
task = respot.current()
(task.output / "early").write_text(f"early {sys.argv[1]}")
with task.checkpoint(1) as folder:
    (folder / "state").write_text("1")
(task.output / "late").write_text("late")
(task.output / "latest").symlink_to("late")
"""
NEEDS = """
name: p
tasks:
  make: {matrix: {n: [1, 2]}, run: "python make.py {{ n }}"}
  use:
    needs: {make: {in_place: true}}
    run: %s
"""


def test_a_need_in_a_folder_store_is_read_where_it_lies(box):
    box.write("make.py", MAKER)
    box.pipeline(NEEDS % "cd {{ inputs.make }}/n=2; cat early latest; realpath early > $PROBE/real")

    assert "early 2late" in box.respot("run").stdout
    assert "/.respot/store/tasks/" in box.lines("real")[0]


def test_a_need_in_a_bucket_has_all_its_files_at_one_address(box, bucket):
    box.write("make.py", MAKER)
    box.pipeline(NEEDS % "printf '%s\\n' {{ inputs.make | each }} > $PROBE/addresses")
    box.respot("run", *box.store)
    box.respot("checkpoints", "gc", *box.store)
    found = [Bucket(address) for address in box.lines("addresses")]

    assert [(one.read("early"), one.read("latest")) for one in found] == [
        (b"early 1", b"late"),
        (b"early 2", b"late"),
    ]


def test_several_instances_in_a_bucket_have_no_one_address(box, s3):
    box.write("make.py", MAKER)
    box.pipeline(NEEDS % "ls {{ inputs.make }}")

    assert "Write {{ inputs.make | each }}" in box.respot("run", *box.store, code=1).stdout


def test_an_ordinary_input_keeps_its_name_and_the_stores_format(box, folder_place):
    assert inputs_name([Input("a", key="k")]) == "583c8b728fc1ffe3357836aab8f448a5"
    box.exec("true")
    assert format_of(folder_place) == 1


CACHED = """
name: p
tasks:
  t:
    matrix: {n: %s}
    data: {corpus: corpus}
    cache: %s
    run: cd {{ inputs.corpus }}; echo $(ls) $(cat shard) $(stat -Lc %%i shard) >> $PROBE/seen; %s
"""


def test_instances_fetch_an_input_once_and_each_may_add_files_of_its_own(box):
    box.write("corpus/shard", "words")
    box.pipeline(CACHED % ("[1, 2, 3]", box.top / "cache", "touch index"))
    box.respot("run", "--jobs=3")
    [cached] = box.top.glob("cache/*/files/shard")

    assert box.lines("seen") == [f"shard words {cached.stat().st_ino}"] * 3


@pytest.mark.e2e
def test_a_cached_input_that_was_written_to_or_removed_is_fetched_again(box):
    box.write("corpus/shard", "words")
    box.pipeline(CACHED % ("[1, 2]", box.top / "cache", "chmod u+w shard; echo harm > shard"))
    assert "must not write to a cached input" in box.respot("run", "--jobs=1").stdout
    shutil.rmtree(box.top / "cache")
    (box.top / "cache").write_text("no folder")
    assert "cannot use the cache" in box.respot("run", "--if-exists=override").stdout

    assert [line.split()[1] for line in box.lines("seen")] == ["words"] * 4


@pytest.mark.e2e
def test_a_full_cache_evicts_what_is_not_in_use(box):
    box.pipeline(CACHED % ("[1]", box.top / "small/cache", "true"))
    (box.top / "small").mkdir()
    script = f"""mount -t tmpfs -o size=1000k tmpfs {box.top}/small; mkdir corpus
    for n in 1 2 3; do yes $n | head -c 400k > corpus/big; echo $n > corpus/shard; respot run; done
    cat {box.top}/small/cache/*/files/shard | sort > $PROBE/kept"""
    subprocess.run(["unshare", "-rm", "sh", "-ec", script], cwd=box.dir, env=box.env, check=True)

    assert box.lines("kept") == ["2", "3"]
