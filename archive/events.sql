-- Loads trace files, whose paths end in <side>/<study>/candidates/<id>/<folder>/<episode>-<trial>.jsonl.
INSERT INTO stored.events BY NAME
SELECT
    path[-5] AS study,
    path[-3] AS candidate,
    CASE WHEN path[-2] <> 'traces' THEN path[-2] WHEN path[-6] = 'sealed' THEN 'heldout' ELSE 'search' END AS split,
    split_part(path[-1], '-', 1) AS episode,
    split_part(split_part(path[-1], '-', 2), '.', 1) AS trial,
    json ->> 'seq' AS seq,
    json ->> 'kind' AS kind,
    json AS data
FROM (
    SELECT json, string_split(filename, '/') AS path
    FROM read_ndjson_objects(
        ?, filename = true, hive_partitioning = false, maximum_object_size = ?, ignore_errors = true
    )
    WHERE json IS NOT NULL  -- a torn line, which `verify` names
);
