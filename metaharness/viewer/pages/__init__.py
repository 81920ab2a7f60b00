"""A function for each page of the viewer. Most take a `PageRequest`, and all return a `Page` or raise UserError."""
