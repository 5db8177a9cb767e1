"""The first thing in a step that `steps.py` makes: it becomes the entrypoint that made it.

It is run as a file, and imports nothing of respot's.
"""

import json
import os
import socket
import sys

if __name__ == "__main__":
    with socket.socket(socket.AF_UNIX) as line:
        line.connect(sys.argv[1])
        line.sendall(b"%d\n" % os.getpid())
        for number, descriptor in enumerate(socket.recv_fds(line, 1, 3)[1]):
            os.dup2(descriptor, number)
            os.close(descriptor)
        words, environment = json.load(line.makefile())
    os.execve(words[0], words, environment)
