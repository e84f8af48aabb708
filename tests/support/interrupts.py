"""A program that interrupts large copies at random moments, and goes on as a REPL would."""

import random
import signal
import sys
import time

import numpy as np

import cudaffi


def main(count):
    dev, size = cudaffi.Device(0), 48 << 20
    host = np.random.default_rng(0).integers(0, 256, size, np.uint8)
    source, target, out = dev.to_device(host), dev.empty(size, "u1"), np.empty_like(host)
    copies = [
        source.to_host,
        lambda: source.to_host(out=out),
        lambda: target.copy_from(host.copy()),
        lambda: dev.to_device(host),
        lambda: source[::16].to_host(),
    ]
    # The system's timer can interrupt at any moment; a Python thread would need the GIL.
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for turn in range(count):
        copy = copies[turn % len(copies)]
        start = time.perf_counter()
        copy()
        seconds = time.perf_counter() - start
        try:
            signal.setitimer(signal.ITIMER_REAL, 1e-5 + random.random() * seconds)
            while True:
                copy()
        except KeyboardInterrupt:
            pass
        # An interrupted copy that still ran would overwrite these zeros.
        out[:] = 0
        target.copy_from(host)
        assert np.array_equal(target.to_host(), host)
        assert not out.any()
    print("right")


if __name__ == "__main__":
    main(int(sys.argv[1]))
