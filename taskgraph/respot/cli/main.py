"""The `respot` program."""

from __future__ import annotations

import gc
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence

from respot.base.errors import PlacedError, RespotError, UsageError, explain
from respot.cli.flags import parse


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace", line_buffering=True)
    gc.set_threshold(20_000)  # Imports and graphs make many objects, and little garbage.
    try:
        arguments = parse(sys.argv[1:] if argv is None else argv)
        module = importlib.import_module(f"respot.cli.commands.{arguments.subcommand}")
        return int(module.main(arguments))
    except BrokenPipeError:  # `respot logs | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (RespotError, OSError) as error:
        prefix = "" if isinstance(error, PlacedError) else "respot: "
        print(prefix + explain(error), file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
