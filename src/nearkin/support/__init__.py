"""Arrays, threads, files, and the checks of what users pass. Nothing here searches."""
