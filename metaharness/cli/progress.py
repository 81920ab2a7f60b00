from metaharness.project.progress import ProgressDisplay

Progress = ProgressDisplay  # DEPRECATED: use metaharness.project.progress.ProgressDisplay
