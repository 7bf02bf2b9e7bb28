"""The parts that Cases are drawn from: sizes, data, placements and statements."""
