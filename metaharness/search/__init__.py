"""The search for a better harness.

`optimizer.Optimizer` is the entry point. It has one method for each command, and `search` takes these steps:

1. `seeding` scores the user's own harnesses, the seeds. `seed_check` stops here if their score only reflects the
   set-up, and a proposer would be paid.
2. `incumbency` scores the promoted harness again if the study or the seed has changed. `reevaluation` and `rebasing`
   bring earlier candidates up to date in the same way.
3. `loop` repeats the following until one of the conditions in `stopping` holds:
   - `forecast` sets aside the budget that the held-out stage will need.
   - `iterations` runs the proposer, which hands in drafts.
   - `batches` takes a few of an iteration's drafts at a time, as many as the slots and the budget have room for.
   - `intake` turns a draft into a candidate, unless it is malformed or a duplicate.
   - `scoring` runs the batch on the search split. `racing` stops a candidate early if it cannot reach the `frontier`.
4. `finalists` chooses the best candidates, `trimming` can take their idle changes away, and `heldout_stage` hands them
   to `promotion` for a verdict.

`meter` reports the spending and the time left throughout. Every step reads its state from the archive, so running a
command again resumes it.
"""
