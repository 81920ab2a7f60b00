-- What each candidate costs to run on search episodes, cached replies included, the most expensive first.
WITH runs AS (
    SELECT candidate, split = 'search' AS searched, score, input_tokens + output_tokens AS tokens, usd, seconds
    FROM episodes
    WHERE split = 'train' OR (split = 'search' AND score IS NOT NULL)
)
SELECT
    id AS candidate,
    name,
    status,
    count(*) FILTER (searched) AS runs,
    if(status = 'evaluated', avg(score) FILTER (searched), NULL) AS score,  -- only a candidate with all its runs has a score
    avg(tokens) FILTER (searched) AS tokens_per_run,
    if(count(usd) = count(*), avg(usd) FILTER (searched), NULL) AS usd_per_run,  -- NULL where a price is unknown
    avg(seconds) FILTER (searched) AS seconds_per_run,
    coalesce(sum(tokens) FILTER (NOT searched), 0)::BIGINT AS setup_tokens,
    coalesce(sum(tokens), 0)::BIGINT AS total_tokens,
    if(count(usd) = count(*), sum(usd), NULL) AS total_usd
FROM candidates LEFT JOIN runs ON runs.candidate = id
GROUP BY id, name, status
ORDER BY usd_per_run DESC NULLS LAST, tokens_per_run DESC NULLS LAST, length(id), id;
