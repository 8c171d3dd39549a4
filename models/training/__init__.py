"""Train and validate models: data splits, fitting, calibration, thresholds and metrics."""
