"""Workloads, baseline engines and timing, for `topi-ext bench`."""
