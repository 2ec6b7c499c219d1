"""The hook that `muster run` puts into its workers.

sitecustomize.py loads a module of this package when the script imports the library that it is for.
"""
