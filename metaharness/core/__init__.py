"""What every other folder uses: records, errors, events, configuration, the registry of kinds, and files."""
