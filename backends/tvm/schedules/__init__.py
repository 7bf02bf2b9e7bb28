"""Gives TVM's kernels other schedules than the default: random primitives, MetaSchedule's, or a user's.

Importing this package does not import TVM.
"""
