"""What Linux says about a running `occlum` process."""

import time
from pathlib import Path


def anonymous_memory(pid: int) -> int:
    """In KiB. In simulation that includes the enclave's pages. Files' do not count: Linux drops them at will."""
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return sum(int(fields[name].split()[0]) for name in ("RssAnon", "RssShmem", "VmSwap"))


def times_run(pid: int) -> dict[str, str]:
    """How often, and for how many nanoseconds, each of its threads has had a CPU."""
    return {task.name: (task / "schedstat").read_text() for task in Path(f"/proc/{pid}/task").iterdir()}


def falls_asleep(pid: int) -> bool:
    """Whether, within a few seconds, there is half a second in which none of its threads runs."""
    for _ in range(10):
        time.sleep(0.1)
        before = times_run(pid)
        time.sleep(0.5)
        if times_run(pid) == before:
            return True
    return False
