"""Notes each USB transfer that chipwhisperer makes."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

from leakbench.capture.boards.bench import Bench, BoardError, library, usb_errors
from leakbench.capture.boards.transcripts.file import Event


class RecordingBench(Bench):
    """Passes everything on to a bench, and notes its transfers, except those of flashing."""

    def __init__(self, bench: Bench, add: Callable[[Event], None]) -> None:
        self._bench, self._add, self._began, self._flashing = bench, add, bench.now(), False
        self._patches = ExitStack()
        self._patches.callback(bench.close)
        library()
        from chipwhisperer.hardware.naeusb.naeusb import NAEUSB_Backend

        describe: dict[str, Callable[..., dict[str, Any]]] = {
            "open": lambda usb, *_, **__: {"kind": "device"},
            "sendCtrl": lambda usb, cmd, value=0, data=b"": {
                "kind": "write",
                "request": cmd,
                "value": value,
                "data": bytes(data).hex(),
            },
            "readCtrl": lambda usb, cmd, value=0, dlen=0: {
                "kind": "read",
                "request": cmd,
                "value": value,
                "size": dlen,
            },
            "_bulk_read": lambda usb, size, timeout: {"kind": "bulk", "size": size},
        }
        for name, keys_of in describe.items():
            noted = self._noted(getattr(NAEUSB_Backend, name), keys_of)
            self._patches.enter_context(patch.object(NAEUSB_Backend, name, noted))

    def _noted(
        self, method: Callable[..., Any], keys_of: Callable[..., dict[str, Any]]
    ) -> Callable[..., Any]:
        def noted(usb: Any, *arguments: Any, **keywords: Any) -> Any:
            keys = keys_of(usb, *arguments, **keywords)
            try:
                result = method(usb, *arguments, **keywords)
            except usb_errors() as error:
                keys["error"] = type(error).__name__
                raise
            else:
                if keys["kind"] == "device":
                    keys["text"] = [usb.device.getProduct(), usb.sn]
                elif keys["kind"] != "write":
                    keys["data"] = bytes(result).hex()
                return result
            finally:
                if not self._flashing:
                    at = round(self.now() - self._began, 4)
                    self._add(Event(at=at, device=getattr(usb, "pid", 0), **keys))

        return noted

    def flash(self, scope: Any, image: Path, chip: str) -> None:
        self._flashing = True
        try:
            self._bench.flash(scope, image, chip)
        except BoardError as error:
            self._add(Event(kind="flash", error=str(error)))
            raise
        finally:
            self._flashing = False

    def now(self) -> float:
        return self._bench.now()

    def wait(self, seconds: float) -> None:
        self._bench.wait(seconds)

    def announce(self, trace: int) -> None:
        self._bench.announce(trace)

    def firmware_hash(self, built: bytes) -> bytes:
        self._add(Event(kind="firmware", data=built.hex()))
        return built

    def close(self) -> None:
        self._patches.close()
