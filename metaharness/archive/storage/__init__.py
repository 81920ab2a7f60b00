"""The file formats under the archive: journals, the index of results, the git repository and the reply cache."""
