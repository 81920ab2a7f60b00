"""Scoring a candidate on a task's episodes.

Three objects are passed around:

- `data.TaskData` is the task with its episodes, divided into splits.
- `runtime.Runtime` is what running an episode needs: a sandbox, the model gateways, the limits and the budget.
- `evaluator.Evaluator` joins the two with the archive. Search and promotion call it to get scores.

A *run* is one trial of one episode. This is how a run gets its score, from the top down:

1. `evaluator` finds the runs that have no score yet. On the search split it first checks that the candidate loads and
   passes a few smoke episodes. A candidate that races then runs in `waves`, beside the others of its `batch`.
2. `scheduler` starts those runs, several at a time. Where `regrading` finds a stored answer that is still valid, the
   answer is only graded again.
3. `runner` gets the harness ready (`training`), picks a sandbox for each run (`pool`), and repeats a run that failed
   through no fault of the harness.
4. `episode` opens the task's attempt, and `harness` sends the episode's input to the harness in its sandbox. The target
   never leaves the host.
5. `recorder` serves the harness's model calls and actions until it answers. It writes the trace, counts the cost and
   enforces the `limits` on time (`clock`), calls, tokens and output.
6. `episode` hands the answer to the task's grader, which returns the score. A harness that crashed or timed out gets
   the task's failure score, unless its world is graded all the same. If a provider, the sandbox or the grader was
   unavailable, the run gets no score at all and is tried again; `outage` stops the command if the fault lasts.
7. `outcome` holds all of this, and turns it into the result and the trace that `scheduler` saves in the archive.
   `troubles` finds what in the set-up may have lowered the score, and `remedies` explains that to the user.
   `unlisted` finds the models that the harness asked for and the project file lacks. `obstacles/` tells the user
   when one of our rules kept a file, a variable, a package or an address from a seed.

Work is repeated at these levels, each for its own kind of fault:

    a model call       `models.retries`   a passing fault at the provider   up to the model's `retries`
    a run, at once     `runner`           its sandbox died                  once, in a sandbox of its own
                                          it timed out on cached replies    once, without the cache
                                          its cluster node was lost         up to MAX_LOST_MACHINES times
    a run, later       `scheduler`        it ended unavailable              twice, after the other runs
    a train episode    `training`         it ended unavailable              twice

Scores can only be compared within a *study*: one combination of grader, train data, model, sandbox and limits. `study`
defines it, with the caveats that its report must show, and `study_opening` puts it on record. `splitting` keeps the
splits stable as the data changes, and `setup` records what an exported harness needs. `audit/` looks for cheating and
leaks, and `open_run` runs one episode with no end and no score.
"""
