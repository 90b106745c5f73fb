"""The kernels, launches and stored times with which `k.estimate` is calibrated and judged."""
