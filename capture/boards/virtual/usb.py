"""Stands in for libusb and for the time of day, so that chipwhisperer's own classes run unchanged.

A `Device` answers the transfers that a real one would get.
"""

import datetime
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

_NEWAE = 0x2B3E
_TRANSFER_SECONDS = 0.001


class Clock:
    """Counts simulated seconds. They pass in transfers and in sleeps, which return at once."""

    now = 0.0

    def sleep(self, seconds: float) -> None:
        self.now += seconds


class Device(ABC):
    """Describes a USB device, and answers its transfers."""

    product_id: int
    product: str
    serial_number = "virtual"

    @abstractmethod
    def control_write(self, request: int, value: int, data: bytes) -> None: ...

    @abstractmethod
    def control_read(self, request: int, value: int, size: int) -> bytes: ...

    @abstractmethod
    def bulk_write(self, data: bytes) -> None: ...

    @abstractmethod
    def bulk_read(self, size: int) -> bytes: ...

    def opened(self) -> None:  # noqa: B027
        """Note that a program has connected."""

    def close(self) -> None:  # noqa: B027
        """End any transfer that is still waiting."""


class _Transfer:
    """Imitates usb1.USBTransfer, with which a Husky's stream is read."""

    def __init__(self, device: Device, submitted: list["_Transfer"]) -> None:
        self._device, self._submitted, self._data = device, submitted, b""

    def setBulk(self, endpoint: int, size: int, callback: Callable[[Any], None]) -> None:
        self._size, self._callback = size, callback

    def submit(self) -> None:
        self._submitted.append(self)

    def cancel(self) -> None:
        self._submitted.remove(self)

    def isSubmitted(self) -> bool:
        return self in self._submitted

    def complete(self) -> None:
        self._data = self._device.bulk_read(self._size)
        self._submitted.remove(self)
        self._callback(self)

    def getStatus(self) -> int:
        return 0  # completed

    def getActualLength(self) -> int:
        return len(self._data)

    def getBuffer(self) -> bytes:
        return self._data


class _Handle:
    """Imitates both usb1.USBDevice and the handle that opens it."""

    def __init__(self, device: Device, clock: Clock, submitted: list[_Transfer]) -> None:
        self._device, self._clock, self._submitted = device, clock, submitted

    def getVendorID(self) -> int:
        return _NEWAE

    def getProductID(self) -> int:
        return self._device.product_id

    def getProduct(self) -> str:
        return self._device.product

    def getSerialNumber(self) -> str:
        return self._device.serial_number

    def open(self) -> "_Handle":
        self._device.opened()
        return self

    def claimInterface(self, number: int) -> None:
        """Do nothing, since no other program shares the device."""

    def controlWrite(
        self, kind: int, request: int, value: int, index: int, data: Any, timeout: float
    ) -> None:
        self._clock.sleep(_TRANSFER_SECONDS)
        self._device.control_write(request, value, bytes(data))

    def controlRead(
        self, kind: int, request: int, value: int, index: int, size: int, timeout: float
    ) -> bytearray:
        self._clock.sleep(_TRANSFER_SECONDS)
        return bytearray(self._device.control_read(request, value, size))

    def bulkWrite(self, endpoint: int, data: Any, timeout: float) -> None:
        self._device.bulk_write(bytes(data))

    def bulkRead(self, endpoint: int, size: int, timeout: float) -> bytearray:
        return bytearray(self._device.bulk_read(size))

    def getTransfer(self) -> _Transfer:
        return _Transfer(self._device, self._submitted)


class _Context:
    """Imitates usb1.USBContext."""

    def __init__(self, devices: Sequence[Device], clock: Clock) -> None:
        self._submitted: list[_Transfer] = []
        self._handles = [_Handle(device, clock, self._submitted) for device in devices]

    def open(self) -> None:
        """Do nothing, since it holds no resource."""

    close = open

    def getDeviceIterator(self, skip_on_error: bool = False) -> list[_Handle]:
        return self._handles

    def handleEvents(self) -> None:
        self._submitted[0].complete()


@contextmanager
def attached(devices: Sequence[Device], clock: Clock) -> Iterator[None]:
    """Make these the only USB devices that chipwhisperer finds, and `clock` its time.

    That holds for the whole process until the block ends, since chipwhisperer may connect again by
    itself.
    """

    def now() -> datetime.datetime:
        return datetime.datetime.min + datetime.timedelta(seconds=clock.now)

    replacements = {
        time: SimpleNamespace(**vars(time) | {"sleep": clock.sleep}),
        datetime: SimpleNamespace(datetime=SimpleNamespace(now=now)),
    }
    modules = [each for name, each in [*sys.modules.items()] if name.startswith("chipwhisperer.")]
    with ExitStack() as stack:
        for device in devices:
            stack.callback(device.close)
        stack.enter_context(patch("usb1.USBContext", lambda: _Context(devices, clock)))
        for module in modules:
            for real, replacement in replacements.items():
                if vars(module).get(real.__name__) is real:
                    stack.enter_context(patch.object(module, real.__name__, replacement))
        yield
