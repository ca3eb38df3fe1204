"""Runs the command in its arguments, and prints as JSON what the process cost.

Linux starts a child's peak memory at its parent's, so the benchmark starts commands through this small program.
"""

import json
import resource
import subprocess
import sys
import time

if __name__ == "__main__":
    began = time.perf_counter()
    done = subprocess.run(sys.argv[1:], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    seconds = time.perf_counter() - began
    if done.returncode:
        sys.exit(done.stdout or f"{sys.argv[1:]} ended with status {done.returncode}")
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    cost = {"seconds": seconds, "cpu_seconds": usage.ru_utime + usage.ru_stime, "peak_mib": usage.ru_maxrss // 1024}
    print(json.dumps(cost))
