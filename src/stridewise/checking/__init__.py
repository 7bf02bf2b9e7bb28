"""Checks a user's own code against the oracle."""

from stridewise.checking.functions import assert_matches, check
from stridewise.checking.mismatch import Mismatch

__all__ = ["Mismatch", "assert_matches", "check"]
