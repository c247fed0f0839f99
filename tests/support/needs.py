"""Skipping what this machine cannot run. In CI nothing may be skipped."""

import os
import shutil

import pytest


def unavailable(reason):
    (pytest.fail if os.environ.get("SPREDICT_TEST_EVERYTHING") else pytest.skip)(reason)


def need(*programs):
    path = os.environ["PATH"] + ":/usr/sbin:/sbin"
    if missing := [program for program in programs if not shutil.which(program, path=path)]:
        unavailable(f"needs {', '.join(missing)}")
