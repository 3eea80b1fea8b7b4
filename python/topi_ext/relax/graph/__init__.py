"""The graph builder: one definition of each operator, which belongs to no file format.

A reader turns its format's nodes into calls of the functions here. They work out shapes and
constants, and know nothing of layouts or targets.
"""
