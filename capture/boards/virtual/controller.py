"""Models the USB firmware that all of NewAE's devices share, from its source.

Like the other models here, it shares no constant with the driver, so that a mistake in one shows.
"""

import struct
from abc import abstractmethod

from leakbench.capture.boards.virtual.usb import Device

_READ_BULK, _WRITE_BULK, _READ_CONTROL, _WRITE_CONTROL = 0x10, 0x11, 0x12, 0x13
_FPGA_STATUS, _FPGA_PROGRAM, _VERSION = 0x15, 0x16, 0x17
CONFIGURE = 0x22
_ERASE, _LOAD = 0xA0, 0xA1
_HEADER = struct.Struct("<II")  # the size and the address of an access to memory


def stall() -> Exception:
    """Return the error with which a device refuses a request that it does not know."""
    import usb1

    error: Exception = usb1.USBErrorPipe()
    return error


def silence() -> Exception:
    """Return the error of a read for which a device has no data."""
    import usb1

    error: Exception = usb1.USBErrorTimeout()
    return error


class Controller(Device):
    """Reports its version, programs an FPGA, and passes on accesses to that FPGA's registers."""

    version: tuple[int, int, int]
    programmed = False
    _loading = False
    _to_read = b""
    _write_at = 0

    @abstractmethod
    def read_memory(self, address: int, size: int) -> bytes: ...

    @abstractmethod
    def write_memory(self, address: int, data: bytes) -> None: ...

    def control_write(self, request: int, value: int, data: bytes) -> None:
        if request in (_READ_BULK, _READ_CONTROL):
            size, address = _HEADER.unpack_from(data)
            self._to_read = self.read_memory(address, size)
        elif request == _WRITE_CONTROL:
            self.write_memory(_HEADER.unpack_from(data)[1], data[_HEADER.size :])
        elif request == _WRITE_BULK:
            _, self._write_at = _HEADER.unpack_from(data)
        elif request == _FPGA_PROGRAM:
            self.programmed &= value != _ERASE
            self._loading = value == _LOAD
        else:
            raise stall()

    def control_read(self, request: int, value: int, size: int) -> bytes:
        if request == _READ_CONTROL:
            return self.bulk_read(size)
        if request == _VERSION:
            return bytes(self.version)
        if request == _FPGA_STATUS:
            return bytes([self.programmed, 1, 0, 0])
        raise stall()

    def bulk_write(self, data: bytes) -> None:
        if self._loading:
            self.programmed = True
        else:
            self.write_memory(self._write_at, data)

    def bulk_read(self, size: int) -> bytes:
        if not self._to_read:
            raise silence()
        taken, self._to_read = self._to_read[:size], self._to_read[size:]
        return taken
