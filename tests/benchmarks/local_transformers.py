"""Prints the CPU seconds that transformers' zero-shot pipeline takes for a job, once its model is loaded.

Runs in an environment of its own. The job is JSON on standard input.
"""

import json
import sys
import time

import torch
import transformers

job = json.load(sys.stdin)
torch.set_num_threads(1)  # Threads that wait for each other would count against it.
classify = transformers.pipeline(
    "zero-shot-classification", job["model"], revision=job["revision"], dtype=job["dtype"], device="cpu"
)
started = time.process_time()
classify(job["texts"], job["labels"], hypothesis_template="This text is {}.", batch_size=32)
print(time.process_time() - started)
