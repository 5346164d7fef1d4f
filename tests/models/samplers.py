"""The samplers, with tables of their own in decimal arithmetic. Each maps a tape to its samples."""

import bisect
import itertools
import math
from decimal import Context, Decimal, localcontext
from functools import cache, wraps


def decimals(function):
    @wraps(function)
    def precise(*arguments):
        with localcontext(Context(prec=70)):
            return function(*arguments)

    return cache(precise)


def rho(x, sigma):
    return (-Decimal(x * x) / (2 * Decimal(str(sigma)) ** 2)).exp()


def reach(sigma, tail_cut):
    return math.ceil(Decimal(str(sigma)) * Decimal(str(tail_cut)))


def number(data):
    return int.from_bytes(data, "little")


@decimals
def cdt_table(sigma, precision, tail_cut):
    depth = reach(sigma, tail_cut)
    weights = [rho(x, sigma) for x in range(1 - depth, depth)]
    inside = [sum(weights[depth - i : depth - 1 + i]) if i else 0 for i in range(depth)]
    return [int(2**precision * part / sum(weights)) for part in inside]


def cdt(tape, sigma, precision, tail_cut, sign, **_):
    table, size = cdt_table(sigma, precision, tail_cut), precision // 8
    for at in range(0, len(tape), size + (sign == "fresh")):
        key = number(tape[at : at + size])
        negative = tape[at + size] % 2 if sign == "fresh" else key % 2 == 0
        yield (bisect.bisect_right(table, key) - 1) * (-1) ** negative


@decimals
def knuth_yao_rows(sigma, precision):
    pi = 2 * sum(
        Decimal(2**k * math.factorial(k) ** 2) / math.factorial(2 * k + 1) for k in range(250)
    )
    sigma = sigma or Decimal("11.31") / (2 * pi).sqrt()
    weights = [rho(x, sigma) * (2 if x else 1) for x in range(int(20 * sigma))]
    return [row for weight in weights if (row := int(2**precision * weight / sum(weights)))]


def _walk(bits, rows, precision):
    """Return the magnitude, and the columns walked."""
    distance = 0
    for column, bit in zip(range(1, precision + 1), bits, strict=False):
        distance = 2 * distance + bit
        for row in reversed(range(len(rows))):
            distance -= rows[row] >> (precision - column) & 1
            if distance == -1:
                return row, column
    return 0, precision


def knuth_yao(tape, least, precision, sigma=None, **_):
    """A walk takes at least `least` bits. If that is all of them, the next starts on a byte."""
    rows, bits = knuth_yao_rows(sigma, precision), number(tape)
    while True:
        magnitude, used = _walk((bits >> i & 1 for i in itertools.count()), rows, precision)
        used = max(used, least)
        yield -magnitude if bits >> used & 1 else magnitude
        bits >>= used + 1 if least < precision else 8 * (precision // 8 + 1)


def fisher_yates(items, random):
    items = list(items)
    for i in range(len(items)):
        j = random[i] * (i + 1) // 65536
        items[i], items[j] = items[j], items[i]
    return items


@decimals
def _constants(sigma, precision):
    two, e = Decimal(2), Decimal(1).exp()
    values = (
        1 / (2 * Decimal(str(sigma)) ** 2),
        precision * two.ln(),
        two.ln(),
        1 / two.ln(),
        e,
        1 / e,
    )
    return [int(value * 2 ** (precision + 64)) for value in values]


def gauss(x, sigma, precision, early_exit=False, **_):
    """2^precision rho(x), in fixed point with 64 more bits."""
    bits = precision + 64
    scale, k, ln2, log2e, e, inverse_e = _constants(sigma, precision)
    (k_whole, k_part), (w_whole, w_part) = divmod(k, 2**bits), divmod(x * x * scale, 2**bits)
    if w_whole > k_whole:
        return 0
    if early_exit and x == 0:
        return 2**precision - 1
    twos, left = divmod((k_whole - w_whole) * log2e, 2**bits)
    whole, chi = divmod((left * ln2 >> bits) - w_part + k_part, 2**bits)
    terms = (chi**i * 2**bits // (2 ** (bits * i) * math.factorial(i)) for i in itertools.count())
    if early_exit:
        total = sum(itertools.takewhile(lambda term: term >> 32, terms))
    else:
        total = sum(itertools.islice(terms, {64: 21, 128: 35}[precision]))
    total = total * {-1: inverse_e, 0: 2**bits, 1: e}[whole] >> bits
    return min(total << twos >> bits, 2**precision - 1)


@decimals
def gauss_by_squaring(x, sigma, precision):
    squarings, degree = {64: (8, 8), 128: (12, 11)}[precision]
    v = Decimal(x * x) / (2 * Decimal(str(sigma)) ** 2) / 2**squarings
    series = 1 + sum((-v) ** i / math.factorial(i) for i in range(1, degree + 1))
    return min(int(2**precision * series**2**squarings), 2**precision - 1) if v < 1 else 0


@decimals
def rectangles(sigma, precision, tail_cut, count):
    """Return the size, each rectangle's last integer, and the heights scaled by 2^precision."""

    def stack(size):
        x, y = {count: reach(sigma, tail_cut), 0: 0}, {count: Decimal(0)}
        for r in range(count, 0, -1):
            y[r - 1] = y[r] + size / (x[r] + 1)
            if r > 1:
                if y[r - 1] > 1:
                    return None
                estimate = sigma * math.sqrt(-2 * math.log(y[r - 1]))
                near = round(estimate)  # the floats cannot tell on which side of this it is
                whole = (
                    int(estimate)
                    if abs(estimate - near) > 1e-6
                    else near - (rho(near, sigma) < y[r - 1])
                )
                x[r - 1] = min(whole, x[count])
        return x, y

    low, high = Decimal(0), Decimal(reach(sigma, tail_cut))
    for _ in range(220):
        middle = (low + high) / 2
        found = stack(middle)
        low, high = (middle, high) if found and found[1][0] < 1 else (low, middle)
    x, y = stack(high)
    return high, x, {r: int(height * 2**precision) for r, height in y.items()}


def ziggurat(tape, form, sigma, precision, tail_cut, **more):
    _, xs, ys = rectangles(sigma, precision, tail_cut, more["rectangles"])
    rest = iter(tape)

    def take(bits):
        return number(bytes(next(rest) for _ in range(bits // 8)))

    def under(x, r):
        height = ys[r] + (take(precision) * (ys[r - 1] - ys[r]) >> precision)
        if form == "isochronous":
            return height < gauss_by_squaring(x, sigma, precision)
        return height < gauss(x, sigma, precision, early_exit=form == "original")

    while True:
        r, flags = take(8) % more["rectangles"] + 1, take(8)
        x, negative, coin = take(precision) * (xs[r] + 1) >> precision, flags & 1, flags >> 1 & 1
        allowed, inside = x != 0 or negative, r > 1 and x <= xs[r - 1]
        if form == "original":
            accepted = coin if x == 0 else inside or under(x, r)
        elif form == "hardened":
            accepted = (allowed and inside) or (under(x, r) and allowed)
        else:
            accepted = under(x, r) and allowed
        if accepted:
            yield -x if negative else x


def cbd(tape, eta):
    bits = [byte >> j & 1 for byte in tape for j in range(8)]
    sums = [sum(bits[i : i + eta]) for i in range(0, len(bits), eta)]
    return [(x - y) % 3329 for x, y in zip(sums[::2], sums[1::2], strict=True)]
