"""The reference implementation of each operation, as a function that has the operation's name.

Each module holds one group of operations, with the numbered rules that a valid call must meet. Its
`UNDEFINED` describes the calls that have no single right result, and its `GRADIENTS` how to differentiate.
"""
