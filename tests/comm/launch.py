"""Starts jobs under mpirun, on this machine's loopback alone."""

import os
import shutil
import subprocess
import unittest

# Open MPI's settings; other launchers ignore them. Without its own shared memory, it carries every byte over TCP.
OVER_TCP = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_plm": "isolated",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "tcp,self",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
}


def mpirun(*commands):
    """Runs one rank for each command."""
    launcher = shutil.which(os.environ.get("INFEROP_MPIRUN", ""))
    if not launcher:
        raise unittest.SkipTest("this build has no mpi plug-in, or mpirun is missing")
    words = [launcher]
    for command in commands:
        words += ["-n", "1", *map(str, command), ":"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("IOP_")} | OVER_TCP
    # MPI libraries keep memory to the end.
    environment["ASAN_OPTIONS"] = environment.get("ASAN_OPTIONS", "") + ":detect_leaks=0"
    return subprocess.run(
        words[:-1], env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300
    )
