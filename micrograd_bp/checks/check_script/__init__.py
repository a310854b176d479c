"""Checks a whole script: finds its training loop by what it does, and hands that to the search.

- run it in a child process: `check`, `child`, `sources`, `watching`
- copy one turn of a loop: `bodies`, `turns`, `taps`, `taming`
- find its weights and its loss: `training`, `weights`, `losses`, `choosing`, `broadcasts`
- judge and report: `examine`, `notes`, `report`
"""
