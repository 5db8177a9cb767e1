"""The size of `make bundle`'s folder, and what it adds to the start of a Pod."""

from benchmarks.measuring import medians, report, sandbox, timed
from tests.sandbox import BUNDLE, RESPOT

ROUNDS = 7


def main():
    files = [path for path in BUNDLE.rglob("*") if path.is_file()]
    size = sum(path.stat().st_size for path in files) / 1e6
    [archive] = BUNDLE.parent.glob("respot-linux-*.tar.gz")
    print(f"{len(files)} files, and an archive of {archive.stat().st_size / 1e6:.0f} MB")
    report("the bundle", size, "the aim", 200, 1, "MB")
    with sandbox() as box:

        def attempt(respot, key):
            return timed([*respot, "exec", f"--key={key}", "--", "true"], box)

        def copied(number):
            tools = box.top / f"tools-{number}"
            seconds = timed(["cp", "-RP", BUNDLE, tools], box)
            return seconds + attempt([tools / "bin/respot"], f"copied-{number}")

        contenders = {
            "copied": copied,
            "there": lambda number: attempt([BUNDLE / "bin/respot"], f"there-{number}"),
            "installed": lambda number: attempt(RESPOT, f"installed-{number}"),
        }
        times = medians(contenders, ROUNDS)
    report("a copy, then `exec -- true`", times["copied"], "installed", times["installed"])
    report("`exec -- true`", times["there"], "installed", times["installed"])


if __name__ == "__main__":
    main()
