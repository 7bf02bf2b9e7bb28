"""Measures how the time and memory of `trace_model` grow with the turns of a loop.

    python -m benchmarks trace_growth [LOOP ...]

Each trace runs in a forked process, so that its peak of memory is its own.
"""

import multiprocessing
import resource
import sys
import time
import warnings

import torch

import stridewise


def growing_cache(turns):
    def model(cache, token):
        for _ in range(turns):
            cache = torch.cat([cache, token])
        return cache

    return model, (torch.ones(1, 64), torch.ones(1, 64))


def write_and_numpy(turns):
    def model(x):
        for turn in range(turns):
            x[turn % 64] += 1
            x.numpy()

    return model, (torch.zeros(64),)


def large_writes(turns):
    def model(x):
        for _ in range(turns):
            x.add_(1)

    return model, (torch.zeros(1 << 20),)


def large_writes_that_differ(turns):
    def model(x):
        for turn in range(turns):
            x.copy_(x.sigmoid() + turn)

    return model, (torch.zeros(1 << 20),)


def writes_at_new_indices(turns):
    def model(cache, row):
        for turn in range(turns):
            cache.index_copy_(0, torch.tensor([turn]), row)

    return model, (torch.zeros(1024, 1024), torch.ones(1, 1024))


TURNS = {growing_cache: (1000, 1400, 2800), write_and_numpy: (500, 1000, 2000)}
TURNS |= dict.fromkeys((large_writes, large_writes_that_differ, writes_at_new_indices), (300, 600))


def peak_in_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(loop, turns):
    stridewise.trace_model(*loop(1))
    memory, start = peak_in_mib(), time.process_time()
    cases = stridewise.trace_model(*loop(turns))
    seconds, memory = time.process_time() - start, peak_in_mib() - memory
    print(f"| {loop.__name__} | {turns} | {seconds:.2f} s | {memory:.0f} MiB | {len(cases)} |", flush=True)


def main():
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", stridewise.ModelWarning)
    print("| loop | turns | CPU time | added memory | Cases |\n|---|---|---|---|---|", flush=True)
    for loop, counts in TURNS.items():
        for turns in counts if loop.__name__ in sys.argv[1:] or not sys.argv[1:] else ():
            process = multiprocessing.get_context("fork").Process(target=measure, args=(loop, turns))
            process.start()
            process.join()


if __name__ == "__main__":
    main()
