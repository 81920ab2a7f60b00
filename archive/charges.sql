-- Only sums are stored: a single held-out call's size says something about its episode.
INSERT INTO stored.spend
SELECT role, model, sum(input_tokens), sum(output_tokens), sum(usd::DOUBLE), count(*)
FROM incoming
GROUP BY role, model
ORDER BY role, model;
