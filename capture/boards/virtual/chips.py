"""Models the registers of the boards' chips: the clocks, GPIO port A and one UART.

The models are strict. A peripheral without its clock reads as zero and ignores writes, a pin does
nothing until it is routed, and a peripheral that is not modelled is a bus fault. They share no
constant with the firmware, so that a mistake in either one shows. The registers that vendors'
libraries also set, such as those of other ports and of the flash, only hold their values.
"""

import random
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

_SYSTICK_CONTROL, _SYSTICK_RELOAD, _SYSTICK_VALUE = 0xE000E010, 0xE000E014, 0xE000E018
_CPACR = 0xE000ED88
_CORE_PERIPHERALS = range(0xE0000000, 0xE0100000)  # such as the debug and trace units
# Firmware that reads registers this often, and writes none, is polling: for input, or for ever.
_INPUT_POLLS, _POLLS = 8, 200


def _bit(value: int, place: int) -> bool:
    return bool(value >> place & 1)


class Chip(ABC):
    """Models a chip's peripherals, starting in their state after a reset.

    `cycles` returns the core's cycle count, and `idle` is called when the firmware waits for input.
    """

    internal_clock: float
    uart_status: int  # the address of the register that says whether a byte has come
    inert: Sequence[range]  # further addresses, whose registers only hold their values

    def __init__(self, cycles: Callable[[], int], idle: Callable[[], None]) -> None:
        self._cycles, self._idle = cycles, idle
        self.registers = dict.fromkeys((_SYSTICK_CONTROL, _SYSTICK_RELOAD, _CPACR), 0)
        self.received: deque[int] = deque()
        self.sent = bytearray()
        self.bus_fault = ""  # says which access has stopped the core, if one has
        self._period_began = self._polls = 0

    @property
    @abstractmethod
    def on_external_clock(self) -> bool: ...

    @property
    @abstractmethod
    def cycles_per_bit(self) -> int:
        """Return the core's cycles for each bit on the UART, or 0 if that is off or not 8N1."""

    @property
    @abstractmethod
    def listens(self) -> bool: ...

    @property
    @abstractmethod
    def trigger(self) -> bool: ...

    @abstractmethod
    def _read(self, address: int) -> int: ...

    @abstractmethod
    def _write(self, address: int, value: int) -> None: ...

    @property
    def fpu_enabled(self) -> bool:
        return self.registers[_CPACR] >> 20 & 15 == 15

    def read(self, address: int) -> int:
        self._polls += 1
        if self._polls > (_INPUT_POLLS if address == self.uart_status else _POLLS):
            self._idle()
        if address == _SYSTICK_VALUE:
            if self.registers[_SYSTICK_CONTROL] & 5 != 5:  # on, and counting the core's cycles
                return 0
            period = self.registers[_SYSTICK_RELOAD] + 1
            return (self._period_began - self._cycles()) % period
        return self._read(address)

    def write(self, address: int, value: int) -> None:
        self._polls = 0
        if address == _SYSTICK_VALUE:
            self._period_began = self._cycles()
        else:
            self._write(address, value)

    def deliver(self, data: bytes) -> None:
        self._polls = 0
        if self.listens:
            self.received += data

    def _take(self) -> int:
        self._polls = 0
        return self.received.popleft() if self.received else 0

    def _stored(self, address: int) -> int:
        if address in self.registers:
            return self.registers[address]
        if any(address in block for block in (_CORE_PERIPHERALS, *self.inert)):
            return 0
        self.bus_fault = f"a bus fault: no register is modelled at {address:#x}"
        raise LookupError(self.bus_fault)

    def _store(self, address: int, value: int) -> None:
        self._stored(address)
        self.registers[address] = value


@dataclass(frozen=True)
class Stm32Map:
    """Gives the register addresses, bits and pins in which the STM32 families differ."""

    internal_clock: float
    rcc: int
    cfgr: int
    gpio_clock: tuple[int, int]  # register and bit
    usart_clock: tuple[int, int]
    gpio: int
    usart: int
    cr1: int
    enable_bit: int
    brr: int
    status: int
    received: int
    to_send: int
    inert: tuple[range, ...]  # such as those of the clocks, the flash, the ports and the USART
    function: int  # the alternate function that routes the pins to the USART
    trigger_pin: int
    generator: int | None = None  # of random numbers


def _block(start: int) -> range:
    return range(start, start + 0x400)


_F3 = Stm32Map(
    internal_clock=8e6,
    rcc=0x40021000,
    cfgr=0x40021004,
    gpio_clock=(0x40021014, 17),
    usart_clock=(0x40021018, 14),
    gpio=0x48000000,
    usart=0x40013800,
    cr1=0x40013800,
    enable_bit=0,
    brr=0x4001380C,
    status=0x4001381C,
    received=0x40013824,
    to_send=0x40013828,
    inert=(range(0x40021000, 0x40022400), range(0x48000000, 0x48001800), _block(0x40013800)),
    function=7,
    trigger_pin=12,
)
_F4 = Stm32Map(
    internal_clock=16e6,
    rcc=0x40023800,
    cfgr=0x40023808,
    gpio_clock=(0x40023830, 0),
    usart_clock=(0x40023844, 4),
    gpio=0x40020000,
    usart=0x40011000,
    cr1=0x4001100C,
    enable_bit=13,
    brr=0x40011008,
    status=0x40011000,
    received=0x40011004,
    to_send=0x40011004,
    inert=(
        range(0x40023800, 0x40024000),
        range(0x40020000, 0x40022400),
        _block(0x40011000),
        _block(0x40007000),
        _block(0x50060800),
    ),
    function=7,
    trigger_pin=12,
    generator=0x50060800,
)
_MODER, _OSPEEDR, _PUPDR, _ODR, _BSRR, _AFRH, _BRR = 0x00, 0x08, 0x0C, 0x14, 0x18, 0x24, 0x28
_TX, _RX = 9, 10
_HSEON, _HSERDY, _HSEBYP = 16, 17, 18
_READY_AT_ONCE = 1 << 0 | 1 << 24  # HSI and the PLL; the next bit says that each is ready
_READY_TO_SEND = 1 << 6 | 1 << 7 | 1 << 21 | 1 << 22  # TC, TXE, and on an F0 or F3, TEACK and REACK


class Stm32(Chip):
    def __init__(self, at: Stm32Map, cycles: Callable[[], int], idle: Callable[[], None]) -> None:
        super().__init__(cycles, idle)
        self._at, self.internal_clock = at, at.internal_clock
        self.uart_status, self.inert = at.status, at.inert
        # Each boot is at another cycle, and so has other random numbers.
        self._random = random.Random(cycles())
        port = (at.gpio + offset for offset in (_MODER, _OSPEEDR, _PUPDR, _ODR, _AFRH))
        clocks = at.cfgr, at.gpio_clock[0], at.usart_clock[0]
        self.registers |= dict.fromkeys((*port, *clocks, at.cr1, at.brr), 0)
        self.registers[at.rcc] = 3  # the internal oscillator is on, and ready

    @property
    def _external_ready(self) -> bool:
        """Return whether HSE is ready. There is no crystal, so it starts only if it is bypassed."""
        control = self.registers[self._at.rcc]
        return _bit(control, _HSEON) and _bit(control, _HSEBYP)

    @property
    def on_external_clock(self) -> bool:
        return self._external_ready and self.registers[self._at.cfgr] & 3 == 1

    def _clocked(self, address: int) -> bool:
        at = self._at
        for base, (register, place) in ((at.gpio, at.gpio_clock), (at.usart, at.usart_clock)):
            if 0 <= address - base < 0x400:
                return _bit(self.registers[register], place)
        return True

    def _mode(self, pin: int) -> int:
        return self.registers[self._at.gpio + _MODER] >> 2 * pin & 3

    def _enabled(self, place: int) -> bool:
        control = self.registers[self._at.cr1]
        return _bit(control, self._at.enable_bit) and _bit(control, place)

    def _routed(self, pin: int) -> bool:
        function = self.registers[self._at.gpio + _AFRH] >> 4 * (pin - 8) & 15
        return self._mode(pin) == 2 and function == self._at.function

    @property
    def cycles_per_bit(self) -> int:
        # These bits select parity, 9 data bits, and oversampling by 8.
        others = self.registers[self._at.cr1] & (1 << 10 | 1 << 12 | 1 << 15)
        return 0 if others else self.registers[self._at.brr]

    @property
    def listens(self) -> bool:
        return self._enabled(2) and self._routed(_RX)

    @property
    def trigger(self) -> bool:
        pin = self._at.trigger_pin
        return _bit(self.registers[self._at.gpio + _ODR], pin) and self._mode(pin) == 1

    def _read(self, address: int) -> int:
        at = self._at
        if not self._clocked(address):
            return 0
        if address == at.status:
            return bool(self.received) << 5 | _READY_TO_SEND
        if address == at.received:
            return self._take()
        if at.generator and address in (at.generator + 4, at.generator + 8):
            return 1 if address == at.generator + 4 else self._random.getrandbits(32)
        if address == at.rcc:
            control = self.registers[address] & ~(1 << _HSERDY | _READY_AT_ONCE << 1)
            return control | self._external_ready << _HSERDY | (control & _READY_AT_ONCE) << 1
        if address == at.cfgr:
            return self.registers[address] & ~12 | self.on_external_clock << 2
        return self._stored(address)

    def _write(self, address: int, value: int) -> None:
        at, registers = self._at, self.registers
        if not self._clocked(address):
            return
        if address == at.to_send:
            if self._enabled(3) and self._routed(_TX):
                self.sent.append(value & 0xFF)
        elif address == at.gpio + _BSRR:
            registers[at.gpio + _ODR] = registers[at.gpio + _ODR] & ~(value >> 16) | value & 0xFFFF
        elif address == at.gpio + _BRR:
            registers[at.gpio + _ODR] &= ~value
        elif address == at.rcc and _bit(registers[address], _HSEON):
            registers[address] = value & ~(1 << _HSEBYP) | registers[address] & 1 << _HSEBYP
        else:
            self._store(address, value)


_PCER, _MOR, _MCKR, _PMC_SR = 0x400E0410, 0x400E0420, 0x400E0430, 0x400E0468
_UART, _PIO, _FMR, _WDT = 0x400E0600, 0x400E0E00, 0x400E0A00, 0x400E1454
# Maps each PIO register that sets bits to its status register. The one 4 bytes on clears them.
_SET_AND_CLEARED = {_PIO + 0x00: _PIO + 0x08, _PIO + 0x10: _PIO + 0x18, _PIO + 0x30: _PIO + 0x38}


class Sam4s(Chip):
    internal_clock, uart_status, inert = 4e6, _UART + 0x14, ()

    def __init__(self, cycles: Callable[[], int], idle: Callable[[], None]) -> None:
        super().__init__(cycles, idle)
        self.registers |= dict.fromkeys(
            (_PCER, _UART + 0x04, _UART + 0x20, _PIO + 0x18, _PIO + 0x38), 0
        )
        self.registers |= {
            _MOR: 8,
            _MCKR: 1,
            _FMR: 1 << 26,
            _WDT: 0x3FFF2FFF,
            _PIO + 0x08: 2**32 - 1,
        }
        self._receiving = self._sending = False

    @property
    def is_steady(self) -> bool:
        """Return whether the watchdog, the flash's loop cache and its wait states are all off."""
        return _bit(self.registers[_WDT], 15) and not self.registers[_FMR] & (1 << 26 | 15 << 8)

    @property
    def on_external_clock(self) -> bool:
        bypassed = self.registers[_MOR] & (1 << 24 | 3) == 1 << 24 | 2
        return bypassed and self.registers[_MCKR] == 1

    @property
    def cycles_per_bit(self) -> int:
        return 16 * self.registers[_UART + 0x20] if self.registers[_UART + 0x04] == 4 << 9 else 0

    def _is_gpio(self, pin: int) -> bool:
        return _bit(self.registers[_PIO + 0x08], pin)

    @property
    def listens(self) -> bool:
        return self._receiving and not self._is_gpio(9)

    @property
    def trigger(self) -> bool:
        return all(_bit(self.registers[status], 7) for status in _SET_AND_CLEARED.values())

    def _clocked(self, address: int) -> bool:
        return not 0 <= address - _UART < 0x200 or _bit(self.registers[_PCER], 8)

    def _read(self, address: int) -> int:
        if not self._clocked(address):
            return 0
        if address == _UART + 0x14:
            return bool(self.received) | self._sending << 1
        if address == _UART + 0x18:
            return self._take()
        if address == _PMC_SR:
            return 1 << 3 | (self.registers[_MOR] & (1 << 24 | 3) != 1 << 24) << 16
        return self._stored(address)

    def _write(self, address: int, value: int) -> None:
        if not self._clocked(address) or (address == _MOR and value >> 16 & 0xFF != 0x37):
            return
        if address == _UART:
            self._receiving = _bit(value, 4) or (self._receiving and not value & (1 << 2 | 1 << 5))
            self._sending = _bit(value, 6) or (self._sending and not value & (1 << 3 | 1 << 7))
        elif address == _UART + 0x1C:
            if self._sending and not self._is_gpio(10):
                self.sent.append(value & 0xFF)
        elif address == _PCER:
            self.registers[address] |= value
        elif status := _SET_AND_CLEARED.get(address):
            self.registers[status] |= value
        elif status := _SET_AND_CLEARED.get(address - 4):
            self.registers[status] &= ~value
        else:
            self._store(address, value)


CHIPS: dict[str, Callable[[Callable[[], int], Callable[[], None]], Chip]] = {
    "STM32F0": partial(Stm32, replace(_F3, function=1, trigger_pin=7)),
    "STM32F3": partial(Stm32, _F3),
    "STM32F4": partial(Stm32, _F4),
    "SAM4S": Sam4s,
}
