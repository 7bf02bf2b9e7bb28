"""How each operation is written in Relax. ../table.py finds these functions by the operation's name."""
