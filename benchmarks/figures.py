"""What a benchmark reports."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str
    # What the value was worked out from.
    basis: str = ""
    at_most: float | None = None
    at_least: float | None = None

    @property
    def met(self) -> bool:
        return (self.at_most is None or self.value <= self.at_most) and (
            self.at_least is None or self.value >= self.at_least
        )

    def __str__(self) -> str:
        bounds = [
            f"{sign} {bound:g}"
            for sign, bound in (("≤", self.at_most), ("≥", self.at_least))
            if bound is not None
        ]
        verdict = f"{'met' if self.met else 'MISSED'}: {bounds[0]}" if bounds else ""
        return f"{self.name:<52} {f'{self.value:.3g} {self.unit}':<22} {verdict:<15} {self.basis}".rstrip()
