"""Runs Cases on a backend, and decides what each result means.

In the order in which a Case passes through them:

- `search` draws it (`drawing`, `sample`, `choosing`), and counts its outcome (`findings`);
- `judge` runs it in a `worker`, and has `compare` check the result against the oracle, for a `verdict`;
- `referee` decides whether a known defect (`attribution`, `standing`) or a `baseline` excuses a failure;
- `shrinker` makes a new failure small, and finds the compiler stage at fault.
"""
