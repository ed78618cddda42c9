"""Contexts, threads and fork."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import inferop

from .cases import normal
from .processes import python


def test_context():
    context = inferop.Context(isa="generic", threads=3, batch_invariant=True)
    assert (context.backend, context.isa, context.threads) == ("cpu", "generic", 3)
    assert (context.batch_invariant, context.allow_bf16) == (True, False)
    assert repr(context) == "Context('cpu', isa='generic', threads=3, batch_invariant=True)"
    context.threads = None
    assert context.threads == inferop.Context().threads


def test_calls_use_their_context_or_the_default():
    x, previous, reference = normal(2, 8), inferop.default_context(), inferop.Context("reference")
    kernels = []
    for default, context in ((previous, reference), (reference, None), (previous, None)):
        inferop.set_default_context(default)
        inferop.rms_norm(x, eps=1e-6, context=context)
        kernels.append(inferop.last_kernel())
    assert kernels[0] == kernels[1] != kernels[2]


def test_the_environment_sets_the_default():
    source = "import inferop; context = inferop.default_context(); print(context.backend, context.threads)"
    assert python(source, IOP_BACKEND="reference", IOP_THREADS="5") == "reference 5"


def test_the_gil_is_released_during_a_call():
    """With no switch forced, the watcher runs only if a call lets it."""
    x, out, context = np.ones((192, 192), np.float32), np.zeros((192, 192), np.float32), inferop.Context("reference")
    seen, calling, interval = threading.Event(), threading.Event(), sys.getswitchinterval()

    def watch():
        calling.wait()
        seen.set()

    sys.setswitchinterval(1000)
    try:
        watcher = threading.Thread(target=watch)
        watcher.start()
        calling.set()
        released = any(inferop.linear(x, x, out=out, context=context) is out and seen.is_set() for _ in range(200))
        watcher.join()
    finally:
        sys.setswitchinterval(interval)
    assert released


def test_threads_call_at_once():
    weight = inferop.pack(np.ones((256, 128), np.float32))

    def multiply(value):
        return all((inferop.linear(np.full((40, 128), value, "f4"), weight) == 128 * value).all() for _ in range(20))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(multiply, range(16)))


def test_fork_while_another_thread_calls():
    source = """
        import os, signal, threading
        import numpy as np
        import inferop

        x = np.ones((256, 512), np.float32)
        weight, forked = inferop.pack(x), threading.Event()

        def is_right():
            fresh = inferop.Context(threads=2)
            products = inferop.linear(x, weight), inferop.linear(x, inferop.pack(x, context=fresh), context=fresh)
            return all((product == 512).all() for product in products)

        def keep_calling():
            while not forked.is_set():
                inferop.linear(x, weight)

        assert is_right() and len(os.listdir("/proc/self/task")) > 1
        threading.Thread(target=keep_calling).start()
        statuses = []
        for _ in range(8):
            if (child := os.fork()) == 0:
                signal.alarm(300)
                os._exit(0 if is_right() else 1)
            statuses.append(os.waitpid(child, 0)[1])
        forked.set()
        print(set(statuses), is_right())
    """
    assert python(source, IOP_THREADS="2", OPENBLAS_NUM_THREADS="1") == "{0} True"


def test_exit_while_a_daemon_thread_calls():
    source = """
        import threading
        import numpy as np
        import inferop

        x, started = np.ones((256, 512), np.float32), threading.Event()

        def keep_calling(weight):
            while inferop.linear(x, weight) is not None:
                started.set()

        threading.Thread(target=keep_calling, args=[inferop.pack(x)], daemon=True).start()
        print(started.wait())
    """
    assert python(source, IOP_THREADS="2") == "True"
