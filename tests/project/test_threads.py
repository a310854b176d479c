"""What the whole process shares is as it was, however the calls of two threads overlap."""

import gc
import logging
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import micrograd_bp as bp


def trace(meanwhile):
    assert bp.grad(bp.jit(lambda x: meanwhile() or x * x))(3.0) == 6


def check_backprop(meanwhile):
    assert bp.check_backprop(lambda w: meanwhile() or w @ w, lambda w: 2 * w, np.ones(2)).ok


def check_engine(meanwhile):
    class Value:
        def __init__(self, data):
            meanwhile()
            self.data, self.grad = data, 0.0

    assert not bp.check_engine(Value).ok


def shared():
    return gc.isenabled(), sys.stdout, sys.stderr, logging.root.manager.disable


@pytest.mark.parametrize("job", [trace, check_backprop, check_engine])
def test_the_first_to_begin_may_be_the_first_to_end(job):
    before = shared()
    first_began, second_began, first_ended = (threading.Event() for _ in range(3))

    def first():
        first_began.set()
        second_began.wait(0.3)  # in vain, if the jobs take turns
        second_began.set()

    def second():
        second_began.set()
        first_ended.wait(10)

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(job, first)
        future.add_done_callback(lambda _: first_ended.set())
        assert first_began.wait(10)
        job(second)
    future.result()
    assert shared() == before


def test_a_collector_that_the_user_has_paused_stays_so():
    gc.disable()
    try:
        trace(lambda: None)
        assert not gc.isenabled()
    finally:
        gc.enable()


AFTERWARDS = """
import warnings
import numpy as np
import micrograd_bp as bp

def check_and_warn(text):
    assert bp.check_backprop(lambda w: warnings.warn("no") or w @ w, lambda w: 2 * w, np.ones(2))
    warnings.warn(text)

with warnings.catch_warnings():  # as under pytest
    check_and_warn("first")
check_and_warn("second")
"""


@pytest.mark.parametrize("context_aware", [0, 1])  # 1 is the default without the GIL
def test_a_warning_after_a_check_is_shown(context_aware):
    command = [sys.executable, "-X", f"context_aware_warnings={context_aware}", "-c", AFTERWARDS]
    said = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)
    assert re.findall(r"UserWarning: (\w+)", said) == ["first", "second"]
