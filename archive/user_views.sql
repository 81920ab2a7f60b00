-- The views that a proposer never gets.
CREATE VIEW spend AS FROM stored.spend;

CREATE VIEW all_promotions AS FROM stored.promotions;
CREATE VIEW promotions AS FROM all_promotions WHERE study = (SELECT id FROM studies WHERE current);

CREATE VIEW all_heldout_totals AS FROM stored.heldout_totals;
CREATE VIEW heldout_totals AS FROM all_heldout_totals WHERE study = (SELECT id FROM studies WHERE current);

CREATE VIEW all_selection_totals AS FROM stored.selection_totals;
CREATE VIEW selection_totals AS FROM all_selection_totals WHERE study = (SELECT id FROM studies WHERE current);

CREATE VIEW all_activations AS FROM stored.activations;
CREATE VIEW activations AS FROM all_activations WHERE study = (SELECT id FROM studies WHERE current);

CREATE VIEW all_controls AS FROM stored.controls;
CREATE VIEW controls AS FROM all_controls WHERE study = (SELECT id FROM studies WHERE current);
