"""The reference implementation of each operation, as a function that has the operation's name.

Each module holds one group of operations: the numbered rules that a valid call must meet, the calls whose
result is `UNDEFINED`, the functions themselves, and their `GRADIENTS`.
"""
