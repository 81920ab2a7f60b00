-- Runs of the current study whose episode or trial is gone. There are seldom any, so leaving them out costs nothing.
INSERT INTO stored.stale
SELECT study, candidate, split, episode, trial
FROM stored.episodes JOIN stored.shown USING (study)
WHERE trial >= trials OR (split = 'search' AND episode NOT IN (SELECT unnest(episodes) FROM stored.shown));
