"""The trivial step. What it prints is not in its code, so an echo cannot pass for a result."""

_FACTOR = 100_003


def python_step(number: int) -> str:
    return f"print({number} * {_FACTOR})"


def bash_step(number: int) -> str:
    return f"echo $(({number} * {_FACTOR}))"


def assert_observed(number: int, told: str) -> None:
    assert str(number * _FACTOR) in told, f"Step {number} did not reach the model: {told[-500:]}"
