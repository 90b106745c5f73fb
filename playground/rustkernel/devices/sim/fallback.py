"""The simulator, standing in for a GPU that cannot run a kernel."""

from typing import Any

from rustkernel import errors
from rustkernel.devices.sim.device import Simulator
from rustkernel.launch import pytorch, streams
from rustkernel.launch.launch import Launch


class FallbackSimulator(Simulator):
    """Says why the GPU was not used: in its title, and in a warning at its first launch for those who see no panel."""

    def __init__(self, reason: str) -> None:
        super().__init__()
        self._reason = reason
        self._has_warned = False

    def admit(self, launch: Launch) -> None:
        """Waits for the streams that the launch was meant for, since the simulator cannot be queued on them."""
        super().admit(launch)
        name = launch.signature.name
        for stream in _intended_streams(launch):
            if streams.is_capturing(stream):
                raise errors.ToolchainError(
                    f"{name} runs on the simulator, because {self._reason}, so a CUDA graph cannot capture it. "
                    "Call it outside the capture."
                )
            stream.synchronize()
        if not self._has_warned:
            self._has_warned = True
            errors.warn(
                f"{name} runs on the simulator, because {self._reason}. The simulator is much slower than a GPU, so "
                'keep arrays small. Choosing the device "sim" yourself silences this warning.'
            )

    def hardware(self, launch: Launch) -> str:
        return f"{super().hardware(launch)} ({self._reason})"


def _intended_streams(launch: Launch) -> list[Any]:
    """The launch's own stream, or else PyTorch's current stream on each GPU that holds one of its tensors."""
    if launch.config.stream is not None:
        return [launch.config.stream]
    gpus = {buffer.gpu for buffer in launch.buffers if pytorch.is_tensor_type(type(buffer.source))}
    return [streams.current_torch_stream(gpu) for gpu in gpus if gpu is not None]
