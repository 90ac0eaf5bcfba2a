"""Counts primes with one task for each stretch of numbers: python examples/python/primes.py"""

import math

import muster

LIMIT = 100_000
STRETCH = 20_000


def is_prime(number: int) -> bool:
    return number > 1 and all(number % divisor for divisor in range(2, math.isqrt(number) + 1))


def count_primes(start: int) -> int:
    return sum(map(is_prime, range(start, start + STRETCH)))


if __name__ == "__main__":
    with muster.Executor(timeout="5m") as executor:
        total = sum(executor.map(count_primes, range(0, LIMIT, STRETCH)))
    print(f"there are {total:,} primes below {LIMIT:,}")
