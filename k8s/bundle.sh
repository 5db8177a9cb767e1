#!/usr/bin/env bash
# Builds OUT/respot, which has respot and a Python of its own and runs wherever it is copied to, and
# OUT/respot-linux-ARCH.tar.gz. It takes micromamba, and `strip` to be small.
set -euo pipefail
source=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "$1"
out=$(cd "$1" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
version=3.13 whole=$work/whole top=$work/respot
library=lib/python$version

# OpenSSL trusts certificates under the prefix, so that must be no folder that anybody can make.
micromamba create --quiet --yes --prefix "$whole" --relocate-prefix /opt/respot \
  --channel conda-forge "python=$version" uv
mkdir -p "$top/bin" "$top/lib"
cp -L "$whole/bin/python$version" "$top/bin/python"
cp -R "$whole/$library" "$top/lib"
cd "$top/$library"
rm -rf site-packages config-* curses dbm ensurepip idlelib pydoc_data sqlite3 test tkinter turtle* \
  venv _pydecimal.py lib-dynload/{_tkinter,_curses,_dbm,_sqlite3,_test,_xx,xx,readline}*
# Wheels for an old glibc, whatever this machine has.
"$whole/bin/uv" pip install --quiet --python "$whole/bin/python" --link-mode copy \
  --python-platform "$(uname -m)-manylinux_2_28" --target site-packages "$source[notify]"

# With this file Python ignores PYTHONPATH and PYTHONHOME, which are for the image's own.
printf '../%s\n' "$library" "$library/lib-dynload" "$library/site-packages" >"$top/bin/python._pth"

# What no attempt and no driver uses.
cd site-packages
rm -rf bin kubernetes/aio aiohttp* multidict* yarl* pygments* wandb/bin/librust_parquet*
find botocore/data -mindepth 1 -maxdepth 1 -type d \
  -not -name s3 -not -name sts -not -name 'sso*' -not -name signin -exec rm -r {} +
find "$top" -name __pycache__ -prune -exec rm -r {} +

# The shared libraries of Python that something is linked to.
cd "$whole"
for module in "$top/$library"/lib-dynload/*.so; do ldd "$library/lib-dynload/${module##*/}"; done |
  awk -v own="$whole/" 'index($3, own) == 1 {print $1}' | sort -u |
  while read -r name; do cp -L "lib/$name" "$top/lib"; done
if command -v strip >/dev/null; then
  strip --strip-unneeded "$top/bin/python" "$top"/lib/*.so* "$top/$library"/lib-dynload/*.so
  find "$top/$library/site-packages" \( -name '*.so' -o -name wandb-symon \) -exec strip --strip-unneeded {} +
fi

# The Kubernetes client has a module for each kind of object, and respot reads plain JSON.
"$top/bin/python" -B - <<'END'
import pathlib, sys
from kubernetes import client, config, dynamic
dynamic.DynamicClient(client.ApiClient(client.Configuration()), discoverer=lambda *_: None)
used = {getattr(module, "__file__", None) for module in sys.modules.values()}
for file in pathlib.Path(client.__file__).parent.glob("*/*.py"):
    if str(file) not in used and file.name != "__init__.py":
        file.unlink()
END

cat >"$top/bin/respot" <<'END'
#!/bin/sh
exec "$(dirname "$(readlink -f "$0")")/python" -m respot "$@"
END
chmod +x "$top/bin/respot"

# Copies have new times, so the compiled files must not go by those.
"$top/bin/python" -m compileall -q -j 0 --invalidation-mode unchecked-hash "$top/$library"
chmod -R a+rX "$top"

rm -rf "$out/respot"
mv "$top" "$out"
tar -czf "$out/respot-linux-$(uname -m).tar.gz" -C "$out" --owner=0 --group=0 respot
du -sh --apparent-size --si "$out"/respot*
