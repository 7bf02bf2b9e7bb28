"""A slow backend gets the Cases that add most for their cost, and still some of every size."""

import math

from stridewise import strategies
from stridewise.engine.choosing import Chooser, emulation_cost
from stridewise.engine.drawing import draw_lot
from stridewise.engine.features import links

TRANSPOSES = strategies.cases("conv_transpose2d")


def drawn(strategy, lots):
    return [draw_lot(strategy, seed)[1:] for seed in range(lots)]


def chosen(lots, examples=math.inf, emulated=False):
    chooser = Chooser(examples, emulated=emulated)
    return [case for lot in lots for case in chooser.choose(lot, 4)]


def test_chosen_programs_link_more_operations_than_as_many_drawn_ones():
    lots = drawn(strategies.aliasing_programs(), 25)
    picked, first = chosen(lots), [case for lot in lots for case in lot[:4]]
    assert len(picked) == len(first)
    assert len(set().union(*map(links, picked))) > len(set().union(*map(links, first)))


def test_large_cases_are_emulated_within_their_share():
    costs = list(map(emulation_cost, chosen(drawn(TRANSPOSES, 25), examples=100, emulated=True)))
    large = [cost for cost in costs if cost > 1]
    assert large
    assert sum(large[:-1]) <= 0.15 * len(costs)
    assert max(large) <= 15


def test_a_long_search_and_a_real_device_get_the_largest_cases_too():
    lots = drawn(TRANSPOSES, 150)
    assert max(map(emulation_cost, chosen(lots, emulated=True))) > 15
    assert max(map(emulation_cost, chosen(lots, examples=100))) > 15
