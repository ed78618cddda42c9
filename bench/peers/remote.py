"""The parent's end of a worker."""

import os
import signal
import subprocess
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from .interface import Places, Side, Unavailable

# Every side's heap is on huge pages and is never given back, so that none pays for page faults in its temporaries.
HEAP_SETTINGS = "glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=0x1000000000"


class Failed(Exception):
    """A side raised an error or crashed."""


class Remote:
    """Starts when it is first asked, and again after a crash. Between requests it is stopped, so that its threads
    cannot spin while another side is timed."""

    def __init__(self, side: Side, places: Places, logs: Path) -> None:
        self.side, self.places, self.log = side, places, logs / f"{side.name}.log"
        self.process: subprocess.Popen[bytes] | None = None
        self.log.parent.mkdir(parents=True, exist_ok=True)
        self.log.write_bytes(b"")

    def start(self) -> "subprocess.Popen[bytes]":
        self.pipe, theirs = Pipe()
        settings = {"GLIBC_TUNABLES": HEAP_SETTINGS, **self.side.environment}
        command = [str(self.places.peers / self.side.python), "-B", "-m", "peers.worker", str(theirs.fileno())]
        with theirs, self.log.open("ab") as log:
            process = subprocess.Popen(
                command, stdout=log, stderr=log, env=os.environ | settings, pass_fds=[theirs.fileno()]
            )
        self.pipe.send((self.side.module, self.places))
        return process

    def ask(self, method: str, *arguments: Any) -> Any:
        process = self.process = self.process or self.start()
        process.send_signal(signal.SIGCONT)
        try:
            self.pipe.send((method, arguments))
            outcome, answer = self.pipe.recv()
        except (EOFError, OSError):
            self.process = None
            self.pipe.close()
            raise Failed(f"its process ended with status {process.wait()}; see {self.log.name}") from None
        process.send_signal(signal.SIGSTOP)
        if outcome != "done":
            raise Unavailable(answer) if outcome == "unavailable" else Failed(answer)
        return answer

    def close(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()
            self.pipe.close()
        self.process = None
