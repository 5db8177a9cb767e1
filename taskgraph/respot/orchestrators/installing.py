"""Installing respot where a task's image lacks it."""

PIP = "python3 -m pip install --quiet --no-cache-dir --disable-pip-version-check"
# To be followed by the requirements. An environment of its own, in the folder $tools, replaces no
# package of the trainer's.
APART = (
    'python3 -m venv --without-pip "$tools"; '
    'site=$("$tools/bin/python" -c "import site; print(site.getsitepackages()[0])"); '
    f'{PIP} --target "$site"'
)
