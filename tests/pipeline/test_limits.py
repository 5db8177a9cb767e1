"""A file past the limits is refused with its cause, and a template gets at nothing of Python's."""

import pytest

HEAD = "name: p\ntasks:\n  t:\n    run: "
LOOP = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
MACRO = "{% macro m(n) %}{% if n %}{{ m(n - 1) }}{{ m(n - 1) }}{% endif %}{% endmacro %}{{ m(60) }}"
slow = pytest.mark.e2e


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        pytest.param(LOOP, "takes over 3 s", marks=slow),
        pytest.param(MACRO, "takes over 3 s", marks=slow),
        pytest.param("{{ 9 ** (9 ** 9) }}", "takes over 3 s", marks=slow),
        ("{{ 'x' * 10 ** 10 }}", "over 2 GiB of memory"),
        ("{{ 'x' | center(10 ** 10) }}", "over 2 GiB of memory"),
        ("{{ ''.__class__.__mro__ }}", "unsafe"),
        ("{{ '{0.__class__.__base__}'.format(output) }}", "unsafe"),
        ("{{ cycler.__init__.__globals__ }}", "unsafe"),
    ],
)
def test_a_template_is_bounded(box, template, cause):
    box.pipeline(f"{HEAD}>-\n      echo {template}")
    said = box.respot("check", code=2).stderr

    assert said.startswith("respot.yaml:4: ")
    assert cause in said


@slow
def test_a_users_own_job_template_is_bounded_too(box):
    box.write("job.j2", LOOP)
    box.pipeline(f"{HEAD}x\n    image: x\n    kubernetes: {{template: job.j2}}")

    assert (
        "job.j2: this template takes over" in box.respot("render", "--to=kubernetes", code=2).stderr
    )


def test_nodes_are_limited(box):
    box.pipeline(f"{HEAD}x\n    nodes: 100000000")
    said = box.respot("check", code=2).stderr

    assert said.startswith("respot.yaml:5: ") and "at most 1,024" in said
    assert "at most 1,024" in box.exec("--nodes=1025", "true", code=2).stderr


def test_a_file_with_no_end_is_refused(box):
    box.pipeline(f"include: /dev/zero\n{HEAD}x")

    assert "/dev/zero: it is over 16 MB" in box.respot("check", code=2).stderr


def test_includes_that_multiply_are_refused(box):
    for level in range(30):
        box.write(f"{level}.yaml", f"include: [{level + 1}.yaml, {level + 1}.yaml]")
    box.write("30.yaml", "vars: {a: 1}")
    box.pipeline(f"include: 0.yaml\n{HEAD}x")

    assert "includes are limited to 1,000" in box.respot("check", code=2).stderr


def test_needs_that_multiply_are_refused(box):
    wide = '{run: x, matrix: {NAME: "{{ range(2000) | list }}"}'
    one, other = wide.replace("NAME", "i"), wide.replace("NAME", "j")
    box.pipeline(f"name: p\ntasks:\n  a: {one}}}\n  b: {other}, needs: a}}")

    assert (
        "respot.yaml:4: with this task the pipeline has over" in box.respot("check", code=2).stderr
    )


@slow
def test_a_loop_that_only_a_real_working_folder_sets_off_is_bounded_too(box):
    loop = f"{{% if output.startswith('/respot') %}}{LOOP}{{% endif %}}"
    box.pipeline(f"{HEAD}>-\n      echo {loop}\n    image: x")

    assert "takes over 3 s" in box.respot("render", "--to=kubernetes", code=2).stderr
