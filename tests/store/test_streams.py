import os

from respot.store.opening import open_store
from respot.store.streams import StreamReader, StreamWriter

LINE = b"x" * (64 << 10) + b"\n"


def after_an_outage(tmp_path, spool, lines):
    store = open_store(str(tmp_path / "store"), write=True)
    writer = StreamWriter(store, "key", 0, "rows", spool)
    for number in range(lines):
        writer.append(b"%d" % number + LINE)
    writer.flush()
    writer.append(b"%d" % lines + LINE)
    writer.flush()
    stored = b"".join(StreamReader(store, "key", 0, "rows").read())
    return [int(number) for number in stored.split(LINE)[:-1]], writer.lost_lines


def test_a_long_outage_goes_to_disk_where_no_cleaner_finds_it(tmp_path):
    (spool := tmp_path / "spool").mkdir()

    assert after_an_outage(tmp_path, spool, 600) == (list(range(601)), 0)
    assert not os.listdir(spool)


def test_what_has_no_room_anywhere_is_counted(tmp_path):
    numbers, lost = after_an_outage(tmp_path, tmp_path / "no such folder", 600)

    assert 0 < lost < 100
    assert numbers == [*range(600 - lost), 600]
