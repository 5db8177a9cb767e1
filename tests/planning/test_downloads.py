"""`data` on the web is fetched once, resumably, and verified."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

CORPUS = bytes(range(256)) * 4000
SHA256 = hashlib.sha256(CORPUS).hexdigest()


class Host(BaseHTTPRequestHandler):
    """It breaks off after each of its server's `cuts`."""

    def do_GET(self):
        server = self.server
        asked = int(self.headers.get("Range", "0").removeprefix("bytes=").rstrip("-"))
        start = asked * server.has_ranges
        server.starts.append(asked)
        self.send_response(server.status or (206 if start else 200))
        self.send_header("Content-Length", len(server.body) - start)
        self.end_headers()
        self.wfile.write(server.body[start : server.cuts.pop(0) if server.cuts else None])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def host(box):
    with ThreadingHTTPServer(("127.0.0.1", 0), Host) as server:
        server.body, server.cuts, server.starts = CORPUS, [], []
        server.has_ranges, server.status = True, None
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        box.pipeline(f"""
            name: p
            tasks:
              count:
                matrix: {{n: [1, 2]}}
                data:
                  corpus:
                    at: http://127.0.0.1:{server.server_port}/sets/news.tsv?token=s3cr3t
                    sha256: {SHA256.upper()}
                run: sha256sum {{{{ inputs.corpus }}}} >> "$PROBE/sums"
        """)
        yield server
        server.shutdown()


@pytest.mark.parametrize("has_ranges", [True, pytest.param(False, marks=pytest.mark.e2e)])
def test_it_goes_on_where_it_broke_off_and_the_store_then_serves_it(box, host, has_ranges):
    host.cuts, host.has_ranges = [300_000, 700_000], has_ranges
    box.respot("run")

    assert len(host.starts) == 3
    assert host.starts[0] < 200_000 < host.starts[1] < 600_000 < host.starts[2]
    assert [(line[:64], line[-9:]) for line in box.lines("sums")] == [(SHA256, "/news.tsv")] * 2
    assert not list(box.dir.glob(".respot/downloads/*/*"))
    box.respot("run", "--only=count[n=1]", "--if-exists=override")
    assert (len(host.starts), len(box.lines("sums"))) == (3, 3)


@pytest.mark.e2e
def test_another_file_is_refused_and_kept_nowhere_and_gc_frees_the_right_one(box, host):
    host.body = CORPUS[::-1]
    said = box.respot("run", code=1).stderr
    assert f"and not {SHA256}" in said and "s3cr3t" not in said
    host.status = 404
    assert "the server answers 404" in box.respot("run", code=1).stderr
    assert not box.lines("sums")

    host.body, host.status = CORPUS, None
    box.respot("run")
    assert list(box.dir.glob(".respot/store/data/**/news.tsv"))
    box.respot("gc", "--older-than=0", "--yes")
    assert not list(box.dir.glob(".respot/store/data/**/news.tsv"))
