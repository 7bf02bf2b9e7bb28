from stridewise.engine.drawing import draw_lot


def sample(strategy, count):
    """The same Cases every time, drawn as a run draws them."""
    return [case for seed in range(-(-count // 8)) for case in draw_lot(strategy, seed)[seed > 0 :]]
