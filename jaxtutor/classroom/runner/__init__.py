"""Runs a notebook in a confined process, and judges what it gives to `jt.check`."""
