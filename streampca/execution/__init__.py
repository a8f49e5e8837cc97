"""Planning a job, and running its passes on Dask."""
