"""Renderers turn the types in `report.types` into text, pages and charts. They never read the archive.

Names, hypotheses, inputs and answers come from users, models and harnesses. Every renderer escapes them for its medium.
"""
