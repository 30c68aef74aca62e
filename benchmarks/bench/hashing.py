"""A large argument against one a tenth of its size."""

from benchmarks.bench.timing import Row, interleave, per_call
from otel_effects import effect

SHAPES = {
    "text": lambda size: 'line "é"\n' * (size // 10),
    "records": lambda size: [
        {"id": n, "name": "x" * 60, "price": n / 4} for n in range(size // 100)
    ],
}


@effect("read")
def tool(argument): ...


def measure(_):
    for shape, make in SHAPES.items():
        small, large = make(10**6), make(10**7)
        found = interleave(
            {
                "small": per_call(lambda small=small: tool(small), 1),
                "large": per_call(lambda large=large: tool(large), 1),
            },
            rounds=5,
        )
        work = f"Hashing 10 MB of {shape}"
        yield Row(work, found["large"], "1 MB of the same", found["small"], at_most=13)
