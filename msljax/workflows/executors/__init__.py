"""Running one function on many tasks: on threads, in worker processes, or on a Dask cluster."""

from msljax.workflows.executors.dask_cluster import DaskCluster
from msljax.workflows.executors.executor import Executor, WorkerLostError, submitted_ahead
from msljax.workflows.executors.processes import Processes
from msljax.workflows.executors.task_warnings import Recorded, recorded_warnings
from msljax.workflows.executors.threads import Threads, map_ahead, usable_cores

__all__ = [
    "DaskCluster",
    "Executor",
    "Processes",
    "Recorded",
    "Threads",
    "WorkerLostError",
    "map_ahead",
    "recorded_warnings",
    "submitted_ahead",
    "usable_cores",
]
