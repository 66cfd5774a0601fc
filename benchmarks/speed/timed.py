"""`stopwhen`, keeping in a file the processor time that its step loop has spent in `llama_decode`.

python -m benchmarks.speed.timed FILE serve ...
"""

import sys
import time

import llama_cpp
import numpy as np

from stopwhen.cli import main

if __name__ == "__main__":
    total = np.memmap(sys.argv.pop(1), np.float64, "r+").data
    decode = llama_cpp.llama_decode

    def timed(*arguments):
        began = time.thread_time()
        failure = decode(*arguments)
        total[0] += time.thread_time() - began
        return failure

    llama_cpp.llama_decode = timed
    main()
