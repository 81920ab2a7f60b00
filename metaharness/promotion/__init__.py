"""Deciding whether a candidate really beats the incumbent, which is the promoted harness or else the seed.

A *look* is one test on the held-out episodes. It takes these steps:

1. `heldout` records the finalists and the rule before anything runs, so that neither can be chosen to fit the results.
2. `error_budget` says how much risk of a false promotion the look may take. Reusing episodes makes a look stricter.
3. `heldout` runs the incumbent and each finalist on the same held-out episodes.
4. `decision` gives each finalist a verdict and picks the winner. It uses the paired tests in `statistics`, and the
   user's limits on cost and errors in `core.guards`.

Afterwards, `activation` lets the user approve a winner or roll it back, and `controls` checks whether the gain
survives a fairer baseline, another model or other data. Neither can promote a candidate that no look has proven.
`best_of_n` is the control for worlds and folders, and `no_model` sets plain `classifiers` beside the winner.
`power` says beforehand how small a gain a look can prove.
"""
