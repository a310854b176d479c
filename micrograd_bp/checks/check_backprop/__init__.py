"""Checks a user's backward pass against their own loss. `check.py` has the steps in order.

- copy: `deep_copy`, `inert`, `nests`, `program`, `failures`, `../quiet`, `../overlay`
- judge: `truth`, `matching`, `verdict`, `leniency`, `optimizers`, `symptoms`
- locate: `listing`, `source`, `sites`, `harness`, `adjoints`, `roles`, `locating`
- propose edits: `scopes`, `vocabulary`, `helpers`, `rewrites`, `slips`, `chain_rule`,
  `rearrangements`, `shapes`, `costs`
- search: `diagnosis`, `pruning`, `search`, `batches`, `wording`
"""
