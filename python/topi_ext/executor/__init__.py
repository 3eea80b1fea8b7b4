"""A model for a CPU as one host function, which calls its kernels, and the libraries around it."""
