"""The curves of a training run."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass
class History:
    """One entry an epoch. In `loss`, every row was taken before its own update."""

    loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)  # after the epoch

    def plot(self, ax: Any = None) -> Any:
        """Draw the curves on matplotlib axes, which are returned."""
        if ax is None:
            try:
                from matplotlib import pyplot
            except ImportError as error:
                raise ImportError(
                    "History.plot needs matplotlib: pip install matplotlib"
                ) from error
            ax = pyplot.subplots()[1]
        for label, curve in (("training", self.loss), ("validation", self.validation_loss)):
            if curve:
                ax.plot(curve, label=label, marker="o" if len(curve) == 1 else None)
        positive = min(self.loss + self.validation_loss, default=0) > 0
        ax.set(xlabel="epoch", ylabel="mean loss", yscale="log" if positive else "linear")
        ax.xaxis.get_major_locator().set_params(integer=True)
        if self.loss:
            ax.legend()
        return ax

    def __repr__(self) -> str:
        curves = {"loss": self.loss, "validation loss": self.validation_loss}
        last = "".join(f", last {name} {curve[-1]:.6g}" for name, curve in curves.items() if curve)
        return f"<History of {len(self.loss)} epochs{last}>"
