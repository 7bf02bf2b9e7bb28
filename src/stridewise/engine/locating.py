from stridewise.engine.shrinker import OutOfTime, locate

__all__ = ["OutOfTime", "locate"]
