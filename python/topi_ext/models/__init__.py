"""Whole models: compiling, saving, loading and checking them."""
