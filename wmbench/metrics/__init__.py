"""A file per metric; thresholds, the quality gate and the detection bound."""
