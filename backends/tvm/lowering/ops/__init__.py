"""Writes each operation in TVM's Relax. ../table.py finds these functions by the operation's name."""
