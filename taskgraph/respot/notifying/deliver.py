"""A process that hands one message to Apprise, which is large and may hang.

It reads the address and the message from stdin, and prints a line when it is about to send. With no
message, it only checks the address.
"""

import json
import logging
import os
import signal
import ssl
import sys

LONGEST = 15  # seconds for a service to take a message
BAD_ADDRESS, NOT_TAKEN = 3, 4


def main() -> int:
    import apprise
    import certifi

    if not any(ssl.get_default_verify_paths()[:2]):  # as in a slim image. Mail needs them.
        os.environ["SSL_CERT_FILE"] = certifi.where()
    job = json.load(sys.stdin)
    logging.disable()  # Its lines may have the address.
    services = apprise.Apprise()
    if not services.add(job["address"]):
        return BAD_ADDRESS
    if "title" not in job:
        return 0
    print(flush=True)
    signal.alarm(LONGEST)
    kinds = apprise.NotifyType
    kind = {"failed": kinds.FAILURE, "stuck": kinds.WARNING, "done": kinds.SUCCESS}[job["kind"]]
    is_taken = services.notify(job["body"], job["title"], kind, apprise.NotifyFormat.TEXT)
    return 0 if is_taken else NOT_TAKEN


if __name__ == "__main__":
    os._exit(main())  # Until it has ended, nobody knows that the message is sent.
