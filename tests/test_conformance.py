"""Each backend must match the oracle. strategies/properties.py lists what is searched."""

import pytest


@pytest.mark.family("windows")
def test_windows(conformance):
    conformance()


@pytest.mark.family("conv_transpose")
def test_conv_transpose(conformance):
    conformance()


@pytest.mark.family("layout")
def test_layout(conformance):
    conformance()


@pytest.mark.family("aliasing")
def test_aliasing(conformance):
    conformance()


def test_known_defect(conformance):
    conformance()
