from respot.drill.trial import ObservedAttempt, follow


def test_a_half_written_line_of_the_trace_is_read_once_it_is_whole(tmp_path):
    seen, steps = ObservedAttempt(), []
    with open(tmp_path / "trace", "wb", 0) as writer, open(tmp_path / "trace", "rb") as trace:
        for piece in (b'{"step":1}\n{"st', b'ep":2', b"3}\n"):
            writer.write(piece)
            follow(trace, seen)
            steps.append(seen.last_step)

    assert steps == [1, 1, 23]
