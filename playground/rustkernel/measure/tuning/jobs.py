"""The functions that a cluster's workers call for a sweep. `WorkerPool` supplies `device` and the shared keywords."""

from typing import Any

from rustkernel.devices.lock import DeviceLock
from rustkernel.devices.remote import worker
from rustkernel.devices.remote.worker import StoredArrays
from rustkernel.errors import Error
from rustkernel.launch import arrays
from rustkernel.launch.wire import WireLaunch
from rustkernel.measure import check
from rustkernel.measure.expectation import Expectation
from rustkernel.measure.tuning import trial
from rustkernel.measure.tuning.trial import Trial


def run_trial(
    message: WireLaunch, device: DeviceLock, stored: StoredArrays, expected: Expectation, slowest_check: float
) -> Trial:
    """Checks and measures one configuration."""
    with device.held():
        return trial.run(worker.receive(message, stored, device), expected, slowest_check)


def compute_outputs(message: WireLaunch, device: DeviceLock, stored: StoredArrays) -> dict[str, Any] | Error:
    """Runs a launch on copies, and returns its outputs by name, or the error that it raised."""
    with device.held():
        try:
            execution = check.check_launch(trial.with_timeout(worker.receive(message, stored, device)), None)
        except Error as error:
            # Dask makes pickles hold an exception's context, and not every context can be unpickled.
            error.__context__ = None
            return error
        return {name: arrays.to_host(array) for name, array in execution.arrays.items()}
