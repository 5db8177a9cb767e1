"""The page, as a real browser lays it out."""

import html
import json
import re
import shutil
import subprocess

import pytest

pytestmark = pytest.mark.e2e
HOSTILE = "</title></svg><img src=x onerror=alert(1)>&amp;\"'"
# The page forbids scripts, so this one frames it and measures from outside.
MEASURE = """
<iframe src="report.html" width="{width}" height="900" onload="
  const page = contentDocument, all = selector => [...page.querySelectorAll(selector)];
  const box = element => element.getBoundingClientRect().toJSON();
  document.body.textContent = JSON.stringify({{
    title: page.querySelector('h1').textContent,
    foreign: all('img, script, link, iframe').length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    boxes: all('.graph rect').map(box),
    edges: all('.graph path').length,
    spans: all('.track').map(track => [...track.children].map(e => [e.className, box(e)])),
    captions: all('figcaption').map(e => e.textContent),
    lines: all('figure polyline').map(box),
    marks: all('figure line').map(e => [e.textContent, box(e)]),
    cost: page.querySelector('.cost')?.innerText,
    sorted: [0, 1, 2].map(clicks => {{
      if (clicks) all('.sweep th:nth-child(2) label').find(e => e.offsetWidth)?.click();
      const rows = all('.sweep tbody tr').sort((a, b) => box(a).top - box(b).top);
      return rows.map(row => row.children[1].innerText);
    }}),
    together: all('.sweep figure').map(e => e.querySelectorAll('polyline').length),
    legend: page.querySelector('.legend')?.innerText,
  }});
"></iframe>
"""


def measured(box, width=1000):
    box.respot("report", "--to", box.top / "report.html")
    (box.top / "measure.html").write_text(MEASURE.format(width=width))
    browser = shutil.which("chromium")
    assert browser, "`make e2e` needs chromium"
    flags = ["--headless", "--no-sandbox", "--allow-file-access-from-files", "--dump-dom"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-background-networking"]
    command = [browser, *flags, f"--user-data-dir={box.top}/browser", box.top / "measure.html"]
    dom = subprocess.run(
        command, env={"HOME": str(box.top), "PATH": box.env["PATH"]}, capture_output=True, text=True
    ).stdout
    return json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))


def test_it_shows_the_graph_the_attempts_and_the_curve_with_its_interruptions(box):
    box.add("trainer.py")
    box.pipeline("""
    name: p
    tasks:
      prepare: {run: "true"}
      train: {run: "python trainer.py --steps 200 --signals 50:TERM,155:KILL", needs: prepare}
    """)
    assert measured(box)["spans"] == []
    box.respot("run")
    page, attempts = measured(box), box.status()["train"]["attempts"]

    prepare, train = page["boxes"]
    assert (prepare["right"] < train["left"], page["edges"]) == (True, 1)
    kinds = [kind for kind, _ in page["spans"][1]]
    assert (kinds.count("waiting"), kinds.count("training")) == (2, 3)
    lefts = [span["left"] for _, span in page["spans"][1]]
    assert lefts == sorted(lefts)
    assert sum(map(float, re.findall(r"([\d.]+)%", page["legend"]))) == pytest.approx(100, abs=0.3)
    [line] = page["lines"]
    for (text, mark), before, after in zip(page["marks"], attempts, attempts[1:], strict=False):
        assert text == f"{before['outcome']}; resumed at step {after['resumed_from']}"
        place = (mark["left"] + mark["width"] / 2 - line["left"]) / line["width"]
        assert place == pytest.approx(after["resumed_from"] / 200, abs=0.02)
    assert len(page["marks"]) == 2


def test_a_matrix_is_one_table_that_sorts_and_one_chart_for_each_metric(box):
    box.add("valley.py")
    box.pipeline("""
    name: p
    tasks:
      train:
        matrix: {rate: [10, 2, 1e-1]}
        run: python valley.py --rate {{ 5 if rate == 10 else 9 if rate < 1 else 1 }}
        price: {spot: 1000, on_demand: 4000}
    """)
    box.respot("run")
    page = measured(box)

    assert page["sorted"] == [["2", "10", "1e-1"], ["1e-1", "2", "10"], ["10", "2", "1e-1"]]
    assert page["together"] == [3, 3, 3]
    assert "75% less" in page["cost"]


def test_a_matrix_is_not_compared_by_its_timings(box):
    row = {"step": 1, "eval/loss": 1, "eval/runtime": 2, "eval/samples_per_second": 3, "f1": 4}
    box.write("row.json", json.dumps(row))
    box.pipeline("name: p\ntasks:\n  t: {matrix: {n: [1, 2]}, run: cat row.json, metrics: json}")
    box.respot("run")
    box.respot("report", "--to=page.html")

    head = re.search(r"(?s)<thead>(.*?)<tbody>", (box.dir / "page.html").read_text())[1]
    assert [name for name in row if name in head] == ["eval/loss", "f1"]


def test_a_users_text_stays_text_on_a_narrow_screen_too(box):
    metrics = {HOSTILE: 1, "lost": float("nan"), "word": "x"}
    box.write(
        "log.py", f"import respot\nfrom math import nan\nrespot.current().log({metrics!r}, 1)"
    )
    task = {"run": "python log.py", "matrix": {"v": [HOSTILE, "x" * 300]}}
    box.pipeline(json.dumps({"name": HOSTILE, "tasks": {"t": task}}))
    box.respot("run")
    page = measured(box, width=400)

    assert (page["title"], page["captions"]) == (HOSTILE, [HOSTILE] * 3)
    assert (page["foreign"], page["overflow"]) == (0, 0)
