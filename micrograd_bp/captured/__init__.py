"""All that a function can reach besides its numbers: finding it, copying it, and comparing it.

`reach` walks, with no budget, and `kinds` makes each object one of the `nodes`. Another package's
object is compared by its pickle. One with no pickle is opaque, and a run gets an `Unknown` for it.
A copy's arrays are read-only views until a run writes to one. Whatever an uncopied object holds is
shared, and is never replaced.
"""
