"""When a watched save is complete, and what its checkpoint holds. Real files, and a set clock."""

import os
import shutil

import pytest

from respot.files.contents import Globs, skipping
from respot.files.folder_state import FolderState
from respot.files.index import FolderIndex
from respot.files.snapshot import Roots
from respot.formats.checkpoints import parse_format
from respot.formats.finder import SaveFinder
from respot.formats.names import is_log
from tests.formats.test_folder_scan import ZIP


class Folder:
    """A trainer's folder, looked at after each write and every 50 ms of its own time."""

    def __init__(self, top, format="auto", companions=(), without=(), newest_of=()):
        self.root, self.now, self.open, self.checkpoints = top / "out", 1000.0, set(), []
        self.root.mkdir()
        self._globs = Globs(companions, newest_of)
        self._index = FolderIndex(self.root, skipping(companions, without))
        state = FolderState(Roots(self.root), self._index.rescan().values(), top, is_log)
        self.finder = SaveFinder(state, parse_format(format), companions, lambda: self.open)

    def put(self, path, text="x", mode="wb", is_seen=True):
        """Weights get a byte that no text has."""
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        is_text = path.endswith((".json", ".txt", ".csv", ".log", ".yaml", "DONE"))
        with open(self.root / path, mode) as file:
            file.write(
                text if isinstance(text, bytes) else b"\0" * (not is_text) + str(text).encode()
            )
        os.utime(self.root / path, (self.now, self.now))
        self.now += 0.01
        self.wait(0.001 * is_seen)

    def save(self, text, *paths, then=3):
        for path in paths:
            self.put(path, text)
        self.wait(then)

    def wait(self, seconds):
        end = self.now + seconds
        while self.now < end:
            self.finder.observe(self._index.refresh(), self.now)
            if save := self.finder.look(self.now):
                listing = save.contents(self._globs).listing
                files = (entry for entry in listing if entry.kind == "file")
                read = {e.path: b"".join(save.snapshot.read(e)).strip(b"\0") for e in files}
                self.checkpoints.append((save, {p: t.decode("latin-1") for p, t in read.items()}))
            self.now += min(0.05, seconds)

    @property
    def newest(self):
        return self.checkpoints[-1][1]

    @property
    def saves(self):
        """What the files of each checkpoint's own save hold."""
        return [[files[path] for path in save.members] for save, files in self.checkpoints]

    @property
    def path(self):
        return self.checkpoints[-1][0].name


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


# Each is a save's files, with {} for a number, and then its {path}.
LAYOUTS = [
    (["distill_temp2/last.pt"], "distill_temp2"),
    (["tmp/model.pt"], "tmp"),
    (["runs/exp1/last.pt"], "runs/exp1/last.pt"),
    (["logs/a b/step_{}/model.pt", "logs/a b/step_{}/optimizer.pt"], "logs/a b/step_30"),
    (["step_{}/model/w.bin", "step_{}/optimizer/w.bin", "step_{}/data.pt"], "step_30"),
    (["step{}_rank0.pt", "step{}_rank1.pt", "step{}_rank2.pt"], "step30_rank0.pt"),
    (["model_0.pt", "model_1.pt", "model_2.pt"], "model_2.pt"),
    (["model-00001-of-00002.bin", "model-00002-of-00002.bin"], "model-00001-of-00002.bin"),
    (["optimizer_{}.pt", "model_{}.pt"], "model_30.pt"),
    (["simclr_temp0.5_step{}.pt"], "simclr_temp0.5_step30.pt"),
    (["epoch={}-val_loss=0.{}.h5"], "epoch=30-val_loss=0.30.h5"),
    (["weights.{}-0.{}.h5"], "weights.30-0.30.h5"),
    (["rl_model_{}_steps.zip"], "rl_model_30_steps.zip"),
    (["resnet_{}.pth"], "resnet_30.pth"),
    (["{}/params", "{}/opt_state"], "30"),
    (["model.pt", "state.json"], "model.pt"),
    (["state.json"], "state.json"),
    (["logs/x/step_{}/model.json", "logs/x/step_{}/optimizer.json"], "logs/x/step_30"),
]


@pytest.mark.parametrize("pause", [3, 0.6], ids=["seldom", "often"])
@pytest.mark.parametrize(("layout", "path"), LAYOUTS, ids=[paths[0] for paths, _ in LAYOUTS])
def test_a_checkpoint_is_the_whole_folder_with_the_newest_save_as_its_path(
    folder, layout, path, pause
):
    expected = {}
    for step in (10, 20, 30):
        names = [name.replace("{}", str(step)) for name in layout]
        folder.save(step, *names, then=pause)
        expected |= dict.fromkeys(names, str(step))
    folder.wait(1)

    assert (folder.path, folder.newest) == (path, expected)
    assert all(len(own) == len(layout) and len(set(own)) == 1 for own in folder.saves)


@pytest.mark.parametrize(
    "name",
    [
        "model_{}.pt",
        "201{}/w.pt",
        "fold_{}/model.pt",
        "samples/step_{}.npy",
        "step_{}.png",
        "{}.pt.tmp",
        "tmp{}abcdefg",
    ],
)
def test_no_name_leaves_a_file_out(folder, name):
    for number in (1, 2, 3):
        folder.save(number, name.format(number), "last.ckpt")

    assert {name.format(number) for number in (1, 2, 3)} <= set(folder.newest)


def test_the_order_is_that_of_completion(folder):
    for name in ("one/step_50.pt", "one/step_60.pt", "two/step_10.pt"):
        folder.save("x", name)

    assert (folder.path, folder.checkpoints[-1][0].step) == ("two", 10)


@pytest.mark.parametrize(
    ("globs", "layout", "kept"),
    [
        (["step_*"], ["step_{}/a.pt", "step_{}/b.pt"], ["step_10/a.pt", "step_10/b.pt"]),
        (["step_*/"], ["step_{}/a.pt"], ["step_10/a.pt"]),
        (["run/*"], ["run/{}/a.pt"], ["run/10/a.pt"]),
        (["**/a*.pt"], ["run/a{}.pt"], ["run/a10.pt"]),
        (["a_*", "b_*"], ["a_{}.pt", "b_{}.pt"], ["a_10.pt", "b_10.pt"]),
        (["step*"], ["step{}_rank0.pt", "step{}_rank1.pt"], ["step10_rank0.pt", "step10_rank1.pt"]),
        (["b_*"], ["a_{}.pt", "b_{}.pt"], ["a_10.pt", "a_8.pt", "a_9.pt", "b_10.pt"]),
        (["not_yet_*"], ["a_{}.pt"], ["a_10.pt", "a_8.pt", "a_9.pt"]),
    ],
)
def test_newest_of_keeps_the_newest_match_of_each_glob_and_all_of_the_save(
    tmp_path, globs, layout, kept
):
    folder = Folder(tmp_path, newest_of=globs)
    for step in (8, 9, 10):
        folder.save(step, *(name.format(step) for name in layout))

    assert sorted(folder.newest) == kept


@pytest.mark.parametrize("by", ["link", "with"])
def test_newest_of_spares_what_a_link_or_with_names(tmp_path, by):
    folder = Folder(tmp_path, companions=["step_1/a.pt"] * (by == "with"), newest_of=["step_*"])
    folder.save(1, "step_1/a.pt")
    if by == "link":
        (folder.root / "best").symlink_to("step_1/a.pt")
    folder.save(2, "step_2/a.pt")
    folder.save(3, "step_3/a.pt")

    assert list(folder.newest) == ["step_1/a.pt", "step_3/a.pt"]


@pytest.mark.parametrize(
    "name", ["position.json", "feeder.state", "rng.pkl", "metrics.csv", "x.bin"]
)
def test_a_file_that_changes_at_each_step_is_taken_as_it_stood_at_the_save(folder, name):
    for step in range(1, 46):
        folder.put(name, f"{step},", mode="ab" if name in ("metrics.csv", "x.bin") else "wb")
        folder.save(step, *["model.pt"] * (step % 20 == 0), then=0.2)

    saves = [files for _, files in folder.checkpoints if "model.pt" in files]
    assert [files["model.pt"] for files in saves] == ["20", "40"]
    assert all(files[name].endswith(files["model.pt"] + ",") for files in saves)


@pytest.mark.parametrize(
    "name", ["exp/train.log", "stdout", "usage.txt", "replay.bin", "events.h5"]
)
@pytest.mark.parametrize("before", [5, 0])
def test_a_file_that_stays_open_holds_no_save_back(folder, name, before):
    folder.open.add(name)
    folder.save("opened", name, then=before)
    for step in (1, 2):
        folder.put(name, step, mode="ab")
        folder.save(step, "exp/last.pt")

    assert folder.newest["exp/last.pt"] == "2"
    assert folder.newest[name].endswith("2")


def test_a_slow_file_of_the_save_does_hold_it_back(folder):
    folder.open.add("rank1.pt")
    folder.save("half", "rank1.pt", then=5)
    folder.save("whole", "rank0.pt", then=20)
    assert folder.checkpoints == []

    folder.open.clear()
    folder.save("whole", "rank1.pt")
    assert folder.newest == {"rank0.pt": "whole", "rank1.pt": "whole"}


@pytest.mark.parametrize(
    "layout",
    [["model.pt", "optimizer.pt"], ["optimizer.pt", "model.pt"], ["rank0.pt", "rank1.pt"],
     ["model.pt", "state.json"], ["step_{}/a.pt", "step_{}/b.pt"], ["model_{}.pt", "optim_{}.pt"]],
    ids=" ".join,
)  # fmt: skip
@pytest.mark.parametrize("first_pause", [0, 4])
def test_a_pause_inside_a_later_save_mixes_nothing(folder, layout, first_pause):
    for step, pause in ((1, first_pause), (2, 10), (3, 10)):
        one, other = (name.format(step) for name in layout)
        folder.save(step, one, then=pause)
        folder.save(step, other, then=12)
        folder.checkpoints = folder.checkpoints[-1:] if step == 1 else folder.checkpoints

    found = zip(folder.checkpoints, "123", strict=True)
    assert all(files[name.format(n)] == n for (_, files), n in found for name in layout)


@pytest.mark.parametrize(
    "layout", [["model.pt", "optimizer.pt", "progress.json"], ["oak.pt", "elm.pt"]]
)
def test_a_save_that_begins_before_the_last_one_was_seen_is_not_mixed_with_it(folder, layout):
    folder.save(1, *layout)
    for path in layout:
        folder.put(path, 2, is_seen=False)
    folder.save(3, layout[0], then=0.15)
    folder.save(3, *layout[1:])

    assert [set(files.values()) for _, files in folder.checkpoints] == [{"1"}, {"3"}]


@pytest.mark.parametrize("inside", [0, 0.15, 0.4])
@pytest.mark.parametrize("between", [0, 0.02, 0.3, 0.8])
@pytest.mark.parametrize(
    "layout",
    [["model.pt", "optimizer.pt"], ["oak.bin", "elm.bin"], ["optimizer.pt", "model.pt"],
     ["model.pt", "state.json"], ["state/oak.pkl", "params.{}"], ["step_{}/a.pt", "step_{}/b.pt"]],
    ids=" ".join,
)  # fmt: skip
@pytest.mark.parametrize("content", [b"\0", ZIP], ids=["plain", "zip"])
def test_quick_saves_are_skipped_and_never_mixed(folder, layout, between, inside, content):
    for step in range(1, 8):
        for name, pause in zip(layout, (inside, between), strict=True):
            is_text = name.endswith(".json")
            folder.put(name.format(step), f"[{step}]" if is_text else content + b"[%d]" % step)
            folder.wait(pause)
    folder.wait(3)

    for _, files in folder.checkpoints:
        last = max(text[-2] for text in files.values())
        assert [files[name.format(last)][-2] for name in layout] == [last, last]
    assert folder.newest[layout[0].format(7)][-2] == "7"


@pytest.mark.parametrize(
    "name", ["oak_{}.pt", "oak_{}/elm.pt", "checkpoint-{}/oak.pt", "{}/oak.pt"]
)
def test_after_many_saves_at_once_the_next_is_stored_as_usual(folder, name):
    folder.save("x", *map(name.format, range(20)))
    folder.save("x", name.format(20), then=1)

    assert folder.checkpoints[-1][0].members == {name.format(20)}
    assert len(folder.newest) == 21


def test_a_marker_needs_no_pause_after_its_save(tmp_path):
    folder = Folder(tmp_path, format="marker:DONE")
    for name in ("oak", "elm"):
        folder.save(name, f"{name}/model.pt", f"{name}/DONE", then=0)
    folder.save("half", "ash/model.pt", "ash/notes.yaml")

    assert folder.path == "elm"
    assert list(folder.newest) == ["elm/DONE", "elm/model.pt", "oak/DONE", "oak/model.pt"]
    folder.save("ash", "ash/DONE")
    assert (folder.path, len(folder.newest)) == ("ash", 7)


def test_a_file_that_leaves_a_finished_save_is_no_fault(tmp_path):
    folder = Folder(tmp_path, format="marker:DONE")
    folder.save(1, "a/scratch.yaml", "a/model.pt", "a/DONE", then=0)
    (folder.root / "a/scratch.yaml").unlink()
    folder.wait(3)

    assert list(folder.newest) == ["a/DONE", "a/model.pt"]


def test_a_result_that_comes_just_after_one_save_is_not_asked_of_the_next(folder):
    folder.save(1, "step_1/model.pt", "seed0/scores.json")
    folder.save(2, "step_2/model.pt")

    assert folder.newest == {
        "seed0/scores.json": "1",
        "step_1/model.pt": "1",
        "step_2/model.pt": "2",
    }


def test_a_best_model_does_not_keep_text_from_being_a_save(folder):
    folder.save(1, "best.pt", "iter_1/model.json")
    folder.save(2, "iter_2/model.json")

    assert folder.newest == {"best.pt": "1", "iter_1/model.json": "1", "iter_2/model.json": "2"}


def test_a_trainer_that_stops_writing_a_file_is_followed(folder):
    folder.save(1, "model.pt", "teacher.pt")
    for step in (2, 3, 4):
        folder.save(step, "model.pt")

    assert folder.newest == {"model.pt": "4", "teacher.pt": "1"}


def test_a_best_model_at_another_moment_joins_the_last_save(folder):
    folder.put("position.json", 1)
    folder.save(1, "last.pt")
    folder.put("position.json", 2)
    folder.save(2, "best.pt")

    assert folder.path == "last.pt"
    assert folder.newest == {"best.pt": "2", "last.pt": "1", "position.json": "1"}


@pytest.mark.parametrize("delay", [0, 0.05, 3])
def test_a_link_that_is_moved_to_a_save_comes_back_with_that_save(folder, delay):
    for step in (1, 2, 3):
        folder.save(step, f"step_{step}/model.pt", then=delay)
        (folder.root / "latest").unlink(missing_ok=True)
        (folder.root / "latest").symlink_to(f"step_{step}")
        folder.wait(3)

    assert folder.checkpoints[-1][0].snapshot.files["latest"].target == "step_3"


def test_a_save_that_has_been_begun_is_left_out(folder):
    folder.save(ZIP, "step_1/model.pt")
    folder.put("step_2/model.pt", ZIP[:-5])
    folder.put("step_3.pt.tmp")
    folder.wait(60)

    assert [list(files) for _, files in folder.checkpoints] == [["step_1/model.pt"]]
    assert folder.finder.lack == "step_2/model.pt is cut short"


def test_a_rename_from_a_temporary_name_and_the_trainers_own_rotation(folder):
    for step in (1, 2, 3):
        folder.save(step, f"tmp-checkpoint-{step}/a.pt", f"tmp-checkpoint-{step}/b.pt")
        (folder.root / f"tmp-checkpoint-{step}").rename(folder.root / f"checkpoint-{step}")
        shutil.rmtree(folder.root / f"checkpoint-{step - 1}", ignore_errors=True)
        folder.wait(3)

    assert [save.name for save, _ in folder.checkpoints] == [f"checkpoint-{n}" for n in "123"]
    assert folder.newest == {"checkpoint-3/a.pt": "3", "checkpoint-3/b.pt": "3"}


@pytest.mark.parametrize("name", ["optimizer.pt", "history.csv"])
def test_a_file_that_with_names_must_be_there_first(tmp_path, name):
    folder = Folder(tmp_path, companions=[name])
    folder.save(1, "model.pt", then=60)
    assert (folder.checkpoints, folder.finder.lack) == (
        [],
        f"there is no {name}, which `with` names",
    )

    folder.save(1, name)
    assert folder.newest == {"model.pt": "1", name: "1"}


def test_without_leaves_files_out_unless_with_names_them(tmp_path):
    folder = Folder(tmp_path, companions=["cache/index.txt"], without=["cache", "**/*.png"])
    folder.save(1, "cache/index.txt", "cache/big.bin", "a/b.png", "model.pt")

    assert list(folder.newest) == ["cache/index.txt", "model.pt"]


def test_a_stated_format_decides_when_and_the_rest_comes_along(tmp_path):
    folder = Folder(tmp_path, format="marker:DONE")
    folder.save(1, "notes.txt", "a/model.pt", then=60)
    assert folder.checkpoints == []

    folder.save(1, "a/DONE")
    assert (folder.path, list(folder.newest)) == ("a", ["a/DONE", "a/model.pt", "notes.txt"])


def test_a_usual_file_that_is_cut_short_holds_its_save_back(folder):
    for step, progress in enumerate(['{"step": 0}', '{"step": 1}', '{"st']):
        folder.put("model.pt", step)
        folder.save(progress, "progress.json", then=60)

    assert folder.newest == {"model.pt": "1", "progress.json": '{"step": 1}'}
    assert folder.finder.lack == "progress.json is cut short"


def test_json_with_an_object_a_line_is_not_cut_short(folder):
    for step in range(4):
        folder.put("model.pt", step)
        folder.put("progress.json", "{}\n", mode="ab")
        folder.wait(3)
        assert folder.newest == {"model.pt": str(step), "progress.json": "{}\n" * (step + 1)}


def test_what_came_once_by_chance_beside_a_save_costs_one_save_at_most(folder):
    folder.save("x", "other_model.npz", "step_1/model.pt")
    for step in (2, 3, 4):
        folder.save("x", f"step_{step}/model.pt")

    assert [save.name for save, _ in folder.checkpoints] == ["step_1", "step_3", "step_4"]
    assert "step_2/model.pt" in folder.newest


def test_each_save_is_taken_though_the_trainer_then_links_it_under_more_names(folder):
    for epoch in (1, 2, 3):
        folder.put("tmp.pth.tar", epoch)
        (folder.root / "tmp.pth.tar").replace(folder.root / "last.pth.tar")
        for name in (f"checkpoint-{epoch}.pth.tar", "model_best.pth.tar"):
            folder.wait(0.01)
            (folder.root / name).unlink(missing_ok=True)
            os.link(folder.root / "last.pth.tar", folder.root / name)
        folder.wait(3)

        assert folder.newest["last.pth.tar"] == folder.newest["model_best.pth.tar"] == str(epoch)


def test_quick_saves_of_one_file_each_are_taken(folder):
    for step in range(1, 9):
        folder.put(f"step-{step}.json", f"[{step}]")
        folder.wait(0.2)

    assert "step-8.json" in folder.newest


def test_a_first_save_waits_for_its_next_file_under_a_temporary_name(folder):
    folder.put("oak_0.pt", ZIP)
    folder.open.add("oak_1.pt.tmp")
    folder.put("oak_1.pt.tmp", "half")
    folder.wait(5)

    assert not folder.checkpoints


def test_quick_saves_by_way_of_timms_temporary_name_are_taken(folder):
    for _ in range(3):
        folder.open.add("toy/tmp.pth.tar")
        folder.put("toy/tmp.pth.tar", ZIP)
        folder.wait(0.05)
        folder.open.clear()
        (folder.root / "toy/tmp.pth.tar").replace(folder.root / "toy/last.pth.tar")
        folder.wait(0.7)

    assert set(folder.newest) == {"toy/last.pth.tar"}
