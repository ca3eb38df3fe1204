"""The lint that keeps imports pointing downwards."""

import subprocess
import sys

import pytest

from harness.locations import ROOT

JAVA = "java/src/main/java/A.java"


def lint(root, path, code):
    (root / path).parent.mkdir(parents=True)
    (root / path).write_text(code)
    return subprocess.run([sys.executable, ROOT / ".ci/layers.py", root], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("path", "code", "fault"),
    [
        ("rust/core/src/table/a.rs", "use crate::kinds::Kind;", "table must not import kinds"),
        ("rust/core/src/table/a.rs", "use crate::{base::{a, b}, job};", "table must not import job"),
        ("rust/core/src/table/a.rs", "use super::super::build;", "table must not import build"),
        ("rust/core/src/table/mod.rs", "use super::build;", "table must not import build"),
        ("rust/core/src/base/a.rs", "fn f() -> crate::Plan {}", "base must not import Plan"),
        ("rust/core/src/extra/a.rs", "", "give extra its place"),
        ("rust/core/src/kinds/a.rs", "store.is_local()", "do not ask is_local"),
        (JAVA, "package io.lanceindexer.internal.jni; import io.lanceindexer.Plan;", "must not import io.lanceindexer"),
    ],
)
def test_an_import_against_the_order_is_named(tmp_path, path, code, fault):
    done = lint(tmp_path, path, code)
    assert done.returncode == 1
    assert fault in done.stderr


@pytest.mark.parametrize(
    ("path", "code"),
    [
        ("rust/core/src/kinds/a.rs", "use super::b;\nuse crate::table::{self, Target};\n// crate::build"),
        (JAVA, "package io.lanceindexer; import io.lanceindexer.internal.jni.Json; /** io.lanceindexer.cli.Main */"),
    ],
)
def test_downward_imports_and_comments_pass(tmp_path, path, code):
    assert lint(tmp_path, path, code).returncode == 0
