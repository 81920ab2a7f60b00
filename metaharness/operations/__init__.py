"""What the commands other than the search itself do to a project, without any printing."""
