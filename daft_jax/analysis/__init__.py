"""Analysis of traced results: shared coordinates, tokens, measures and kinematics."""
