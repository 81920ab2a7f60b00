"""`trim`: makes a candidate with only those of a winner's changes that earn their place on the search split.

1. `changes` divides the difference between the winner and its seed into changes, and builds the *variant* that has
   any set of them. `edits` does the dividing within one text file.
2. `selection` decides which variants to run on which episodes, and so which changes stay. It knows nothing of files.
3. `variants` runs them. Their results are stored apart from the study's, so no variant becomes a candidate.
4. `trimmer` joins these, archives the result as a candidate, and records each remaining change's effect.

The selection depends only on stored results. Running it again therefore repeats its steps for free, and goes on from
where it stopped.
"""
