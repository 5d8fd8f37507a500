"""A thread that I/O wakes runs ahead of those that compute. `make bench` has the time that a round trip then takes."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support.servers import LOOPBACK

REQUESTS = 200


def test_those_that_compute_run_between_requests_and_not_before_the_server(cc, make_instance, io_path):
    instance = make_instance(cc(Path(__file__).with_name("busy.c"), "-O2"), resource_limits={"num_of_cpus": 1})
    with socket.create_server((LOOPBACK, 0)) as listener, ThreadPoolExecutor() as pool:
        listener.settimeout(60)
        result = pool.submit(instance.run, "/bin/busy", str(listener.getsockname()[1]))
        with listener.accept()[0] as connection:
            for _ in range(REQUESTS):
                connection.sendall(b"x")
                assert connection.recv(1) == b"x"
                time.sleep(0.002)
        overtaken, starved = map(int, result.result().check().stdout.split())
    # In a plain queue, they would run first for nearly every request.
    assert overtaken < REQUESTS / 2 and starved < REQUESTS / 2, (overtaken, starved)
