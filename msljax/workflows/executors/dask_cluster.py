"""The workers of a Dask cluster."""

from collections.abc import Callable
from typing import Any, Generic

from msljax.errors import InputError
from msljax.workflows.executors.executor import R, T, WorkerLostError

_CONNECT_SECONDS = 20


class DaskCluster(Generic[T, R]):
    """An `Executor` on the scheduler at this address. Dask itself redoes a lost worker's tasks."""

    def __init__(self, function: Callable[[T], R], address: str) -> None:
        try:
            import distributed
        except ImportError:
            message = '`scheduler=` needs Dask; install msljax with its "cluster" extra'
            raise InputError(message) from None
        try:
            client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"no Dask scheduler answers at {address} ({error})") from error
        self._client, self._address = client, address
        # A task's result goes to each worker once, and unlike scattered data it can be made again.
        self._function = client.submit(_unchanged, _Opaque(function), pure=False)

    def capacity(self) -> int:
        """The threads of the workers that are there now."""
        return max(sum(self._client.nthreads().values()), 1)

    def submit(self, task: T) -> Callable[[], R]:
        """See `Executor`."""
        import distributed

        future = self._client.submit(_applied, self._function, _Opaque(task), pure=False)

        def result() -> R:
            try:
                value: R = future.result()
            except distributed.KilledWorker as error:
                raise WorkerLostError from error
            except distributed.client.FutureCancelledError as error:
                raise InputError(f"the scheduler at {self._address} was lost") from error
            return value

        return result

    def close(self) -> None:
        """Leaves the cluster running."""
        self._client.close()


class _Opaque:
    """Dask looks into lists and dataclasses, and would rebuild them for every task."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _unchanged(function: _Opaque) -> _Opaque:
    return function


def _applied(function: _Opaque, task: _Opaque) -> Any:
    return function.value(task.value)
