"""The reference implementation of each operation, as a function that has the operation's name.

Each module holds one group of operations, with the numbered rules that a valid call must meet. An
`UndefinedCall` describes calls with no single right result, and `GRADIENTS` says how to differentiate.
"""
