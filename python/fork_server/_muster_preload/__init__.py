"""The fork server of `muster run --preload`. docs/architecture.md explains how its parts fit.

start_up.py, records.py, tracer.py, variables.py, hazards.py and randomness.py run before imports
are traced, so they import only what is built into Python or loaded at its start.
"""
