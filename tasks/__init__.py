"""The Prefect layer under the flows: tasks, retries, UI artifacts, logs and the Dask cluster."""
