"""Starts a script from a process that has imported its framework, which is most of a short run.

`forks.py serve SOCKET MODULE` is that process. `forks.py run SOCKET RANKS OPTIONS` is the command,
and its ranks get its folder, its environment and its output.
"""

import json
import os
import signal
import socket
import sys
import traceback


def serve(address, name):
    import gc
    import importlib

    module = importlib.import_module(name)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        server.bind(address)
        server.listen()
        print("ready", flush=True)
        while True:
            with server.accept()[0] as client:
                request, streams, *_ = socket.recv_fds(client, 1 << 17, 2)
                if not os.fork():
                    os._exit(_rank(module, client, streams, *json.loads(request)))
                for stream in streams:
                    os.close(stream)


def _rank(module, client, streams, folder, environment, options):
    import multiprocessing
    import random
    import threading

    import numpy
    import torch

    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    threading.Thread(target=lambda: (client.recv(1), os.killpg(0, 9)), daemon=True).start()
    os.dup2(streams[0], 1), os.dup2(streams[1], 2), os.chdir(folder)
    os.environ.clear(), os.environ.update(environment)
    random.seed(), numpy.random.seed(), torch.seed()  # as a new process has them
    code = 0
    try:
        sys.modules["probe"].start(module.main, options)
    except SystemExit as stop:
        code = stop.code
    except BaseException:
        traceback.print_exc()
        code = 1
    for thread in threading.enumerate():
        if not (thread.daemon or thread is threading.current_thread()):
            thread.join()
    for worker in multiprocessing.active_children():
        worker.terminate()
    sys.stdout.flush(), sys.stderr.flush()
    client.send(str(code).encode())
    return code


def run(address, ranks, options):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # The ranks are no children, and see the flag.
    clients, is_spread = [], json.loads(options).get("strategy", "one") != "one"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    for rank in range(int(ranks)):
        own = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks}
        own |= {"GROUP_RANK": 0, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
        own = {name: str(value) for name, value in own.items() if is_spread}
        clients.append(client := socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        client.connect(address)
        request = [os.getcwd(), own | os.environ, json.loads(options)]
        socket.send_fds(client, [json.dumps(request).encode()], [1, 2])
    for client in clients:
        if (code := int(client.recv(9) or 1)) not in (0, 75):
            break
    sys.exit(code)


if __name__ == "__main__":
    {"serve": serve, "run": run}[sys.argv[1]](*sys.argv[2:])
