"""Runs a command, and prints its wall time in seconds and its peak memory in megabytes."""

import resource
import subprocess
import sys
import time

if __name__ == "__main__":
    start_time = time.perf_counter()
    subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
    max_rss = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    peak_mb = max_rss / (2**20 if sys.platform == "darwin" else 2**10)
    print(time.perf_counter() - start_time, peak_mb)
