"""Whole programs on top of the ops. Run each from the checkout, as `python -m examples.NAME`."""
