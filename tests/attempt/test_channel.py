from respot.attempt.process.channel import Channel
from respot.trainer.channel import EVENTS


def test_a_command_that_reports_without_pause_does_not_keep_the_entrypoint_from_a_notice(tmp_path):
    channel, lines = Channel(tmp_path), []
    with (tmp_path / EVENTS).open("ab", buffering=0) as events:

        def outpaced(line):
            lines.append(line)
            assert len(lines) < 100
            events.write(b"next\n")

        events.write(b"first\n")
        channel.drain(outpaced)
        assert lines == [b"first\n"]
        channel.drain(outpaced)
        assert lines == [b"first\n", b"next\n"]
