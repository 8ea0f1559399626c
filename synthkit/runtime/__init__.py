"""What every job needs of the machine: workers, progress, files, the cache's place and output folders."""
