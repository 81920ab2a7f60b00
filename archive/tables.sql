-- The tables behind the views. They are rebuilt from the journals, and are not a public interface.
CREATE SCHEMA stored;

CREATE TABLE stored.studies (
    id TEXT, model TEXT, sandbox TEXT, enforces TEXT[], current BOOLEAN, direction TEXT, combine TEXT DEFAULT 'mean'
);

-- An episode's score for each number of its trials that pass. A study that takes the mean has no rows here.
CREATE TABLE stored.pass_rates (study TEXT, best DOUBLE, tolerance DOUBLE, trials INTEGER, passes INTEGER, score DOUBLE);

CREATE TABLE stored.candidates (
    id TEXT, name TEXT, commit_sha TEXT, parents TEXT[], status TEXT, hypothesis TEXT,
    reason TEXT, origin TEXT, iteration INTEGER, created TIMESTAMP, study TEXT
);

CREATE TABLE stored.episodes (
    study TEXT, candidate TEXT, dataset TEXT, split TEXT, episode TEXT, group_id TEXT, trial INTEGER,
    status TEXT, score DOUBLE, answer TEXT, input_tokens BIGINT, output_tokens BIGINT, usd DOUBLE,
    seconds DOUBLE, error TEXT, task_name TEXT, metrics JSON
);

CREATE TABLE stored.shown (study TEXT, trials INTEGER, episodes TEXT[]);

CREATE TABLE stored.stale (study TEXT, candidate TEXT, split TEXT, episode TEXT, trial INTEGER);

-- What the file was built from, so that only newer results need to be added.
CREATE TABLE stored.version (journals TEXT, recipe TEXT);

CREATE TABLE stored.covered (study TEXT, tree TEXT, split TEXT, revision BIGINT);

-- `line` is the event as its trace has it, if that is not the same as `data`.
CREATE TABLE stored.events (
    candidate TEXT, split TEXT, episode TEXT, trial INTEGER, seq INTEGER, kind TEXT, data JSON, study TEXT, line JSON
);

-- The runs that would be too large if each request were whole. metaharness/archive/sql/long_runs.py explains them.
-- The first four lists have an item for each event. A line is in chunks, since DuckDB compresses no column that has a
-- text of 4 KB or more. A run also has a row with no lists for each further event, so that the planner knows how many
-- events there are. It would otherwise take them for the small side of a join, and hold them all in memory.
CREATE TABLE stored.long_runs (
    candidate TEXT, split TEXT, episode TEXT, trial INTEGER, study TEXT,
    seqs INTEGER[], kinds TEXT[], lines TEXT[][], spans INTEGER[][][],
    cuts STRUCT(before TEXT, line INTEGER, start INTEGER, length INTEGER)[]
);

CREATE TABLE stored.iterations (
    number INTEGER, proposer TEXT, proposals INTEGER, files_read TEXT[], failure TEXT, study TEXT, evidence TEXT,
    smoke_search_episodes INTEGER, smoke_train_episodes INTEGER
);

CREATE TABLE stored.findings (
    candidate TEXT, kind TEXT, detail TEXT, study TEXT, split TEXT, episode TEXT, trial INTEGER
);

CREATE TABLE stored.imports (name TEXT, trace TEXT, format TEXT, score DOUBLE);

CREATE TABLE stored.imported_events (name TEXT, trace TEXT, seq INTEGER, kind TEXT, data JSON, line JSON);

CREATE TABLE stored.spend (
    role TEXT, model TEXT, input_tokens BIGINT, output_tokens BIGINT, usd DOUBLE, calls BIGINT
);

CREATE TABLE stored.promotions (
    candidate TEXT, incumbent TEXT, verdict TEXT, delta DOUBLE, low DOUBLE, high DOUBLE, p DOUBLE,
    n INTEGER, look INTEGER, alpha DOUBLE, basis TEXT, winner BOOLEAN, study TEXT,
    claim TEXT, reason TEXT, needed BIGINT, reuse BOOLEAN, combine TEXT
);

CREATE TABLE stored.activations (candidate TEXT, how TEXT, reason TEXT, created TIMESTAMP, study TEXT);

CREATE TABLE stored.controls (
    candidate TEXT, kind TEXT, setting TEXT, score DOUBLE, seed_score DOUBLE, delta DOUBLE, low DOUBLE, high DOUBLE,
    n INTEGER, tokens DOUBLE, seed_tokens DOUBLE, study TEXT, combine TEXT
);

CREATE TABLE stored.selection_totals (
    candidate TEXT, score DOUBLE, episodes INTEGER, failed INTEGER, unavailable INTEGER,
    tokens DOUBLE, usd DOUBLE, seconds DOUBLE, study TEXT, combine TEXT
);

CREATE TABLE stored.heldout_totals (
    candidate TEXT, look INTEGER, score DOUBLE, episodes INTEGER, failed INTEGER, unavailable INTEGER,
    tokens DOUBLE, usd DOUBLE, seconds DOUBLE, study TEXT, combine TEXT
);
