-- The search episodes on which a candidate did worse than a parent, over the trials that both ran.
WITH scale AS (SELECT if(direction = 'min', -1, 1) AS sign FROM studies WHERE current),
runs AS (SELECT candidate, episode, trial, score FROM episodes WHERE split = 'search' AND score IS NOT NULL),
lineage AS (SELECT id AS candidate, name, status, unnest(parents) AS parent FROM candidates),
pairs AS (
    SELECT
        lineage.candidate, name, status, parent, ours.episode,
        avg(ours.score) AS score, avg(theirs.score) AS parent_score, count(*) AS trials
    FROM lineage
    JOIN runs AS ours ON ours.candidate = lineage.candidate
    JOIN runs AS theirs ON theirs.candidate = parent AND theirs.episode = ours.episode AND theirs.trial = ours.trial
    GROUP BY ALL
)
SELECT candidate, name, status, parent, episode, score, parent_score, sign * (parent_score - score) AS worse_by, trials
FROM pairs, scale
WHERE worse_by > 1e-12 * greatest(abs(score), abs(parent_score))  -- more than the rounding of a mean
ORDER BY length(candidate), candidate, parent, worse_by DESC, episode;
