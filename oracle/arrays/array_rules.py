"""Lists the array functions for the front end."""

from stridewise.oracle.arrays import FUNCTIONS as FUNCTIONS
