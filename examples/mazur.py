"""Matt Mazur's "A Step by Step Backpropagation Example", worked out and checked.

Writes mazur.md, whose mathematics GitHub, VS Code and Jupyter typeset.
"""

from pathlib import Path

import micrograd_bp as bp

x, t, rate = [0.05, 0.10], [0.01, 0.99], 0.5
model = bp.MLP.from_weights(
    [[[0.15, 0.20], [0.25, 0.30]], [[0.40, 0.45], [0.50, 0.55]]],
    [[0.35, 0.35], [0.60, 0.60]],
    activation="sigmoid",
    output="sigmoid",
)

Path("mazur.md").write_text(bp.explain(model, x, t, lr=rate), encoding="utf-8")
print("Wrote the worked solution to mazur.md")

right = bp.analytic.backprop(model.weights, model.biases, x, t, model.activations)
print(f"loss: {right.loss:.9f}")
for k, (W, dW) in enumerate(zip(model.weights, right.dW, strict=True)):
    print(f"weights[{k}] after one step:\n{W - rate * dW}")

# A first layer's gradient that is 15% off, though the next loss differs by only 1.5e-7.
suspect = [[0.00036472288, 0.00072944576], [0.0004236296, 0.00084725921]]
print()
print(bp.cross_check(model, x, t, dW=[suspect, right.dW[1]]))
