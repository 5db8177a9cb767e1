"""Files go up while the save goes on, and only those that it ends with are kept."""

import filecmp

import psutil
import pytest

from tests.sandbox import until

SCRIPT = """
import os, pathlib, time, respot
with respot.current().checkpoint(1) as folder:
    for name in ("kept", "rewritten", "deleted"):
        (folder / name).write_bytes(b"1" * (2 << 20))
    with open(folder / "open", "wb") as file:
        file.write(b"1" * (2 << 20))
        while not pathlib.Path(os.environ["PROBE"], "go").exists():
            time.sleep(0.01)
        if os.environ["END"] == "crash":
            raise SystemExit(1)
    if os.environ["END"] == "rewrite":
        (folder / "rewritten").write_bytes(b"2" * (2 << 20))
    (folder / "deleted").unlink()
raise SystemExit(1)
"""


@pytest.mark.parametrize("end", ["plain", "rewrite", "crash"])
def test_early_files_are_used_only_if_they_are_still_the_checkpoints(box, place, end):
    def stored():
        return sorted(p.partition("/checkpoints/")[2] for p in place.find("") if "/files/" in p)

    attempt = box.start_exec("python", "-c", SCRIPT, env={"END": end})
    early = [f"000001/files/step-1/{name}" for name in ("deleted", "kept", "rewritten")]
    until(lambda: stored() == early, "the closed files")
    assert box.checkpoints() == []
    (box.probe / "go").touch()
    assert attempt.wait() == 1

    if end == "crash":
        assert stored() == []
        return
    number = "000002" if end == "rewrite" else "000001"
    # The last file goes early too, if it is seen between its closing and the end of the save.
    [last] = [path for path in stored() if path.endswith("/open")]
    assert set(stored()) - {last} == {early[1], f"{number}/files/step-1/rewritten"}
    box.respot("checkpoints", "get", *box.store, "--key=job", "--to=got")
    assert set((box.dir / "got/step-1/rewritten").read_bytes()) == set(
        b"2" if end == "rewrite" else b"1"
    )


GROWING = """
import os, pathlib, time, respot
probe, end = pathlib.Path(os.environ["PROBE"]), os.environ["END"]
with respot.current().checkpoint(1) as folder, open(folder / "model", "wb", buffering=0) as file:
    while not (probe / "go").exists():
        file.write(os.urandom(1 << 19))
        time.sleep(0.03)
    if end == "crash":
        raise SystemExit(1)
    if end == "header":
        os.pwrite(file.fileno(), b"filled in last", 100)
    if end == "truncate":
        file.truncate(2 << 20)
    (probe / "model").write_bytes((folder / "model").read_bytes())
raise SystemExit(1)
"""


@pytest.mark.parametrize("end", ["plain", "header", "truncate", "crash"])
def test_a_file_goes_up_as_it_grows_and_is_stored_as_it_ends(box, place, end):
    def has_been_read():
        files = psutil.Process(attempt.pid).open_files()
        return any(file.path.endswith("/model") and file.position > 8 << 20 for file in files)

    begun = []

    def counting(request, forward):
        begun.extend(["upload"] * ("/model?uploads" in request.path))
        begun.extend(["abort"] * (request.method == "DELETE" and "uploadId" in request.path))
        return forward(request)

    if place.proxy:
        place.proxy.fault = counting
    attempt = box.start_exec("python", "-c", GROWING, env={"END": end})
    until(has_been_read, "the entrypoint to read the open file")
    (box.probe / "go").touch()
    assert attempt.wait() == 1

    stored = [path for path in place.find("") if "/files/" in path]
    if place.proxy and end != "crash":  # There the upload may have been completed first.
        again = {"plain": [], "header": ["abort", "upload"]}.get(end, ["abort"])
        assert begun == ["upload", *again]
    assert len(stored) == (end != "crash")
    if stored:
        box.respot("checkpoints", "get", *box.store, "--key=job", "--to=got")
        assert filecmp.cmp(box.dir / "got/step-1/model", box.probe / "model", shallow=False)
