"""Separate two moons with a training loop written by hand, and plot the boundary in moons.png.

Needs the `examples` extra: matplotlib and scikit-learn.
"""

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import make_moons

import micrograd_bp as bp

X, classes = make_moons(n_samples=100, noise=0.1, random_state=0)
Y = 2 * classes - 1  # the hinge loss wants −1 and 1

model = bp.MLP(2, [16, 16, 1], seed=0)
params = model.parameters()
optimizer = bp.Adam(params, lr=0.1)

for step in range(41):
    margins = [bp.losses.hinge(model(x), y) for x, y in zip(X, Y, strict=True)]
    loss = sum(margins) / len(X) + 1e-4 * bp.dot(params, params)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 10 == 0:
        print(f"step {step:2}: loss {loss:.4f}")

print(f"accuracy: {np.mean(np.sign(bp.predict(model, X)) == Y):.0%}")

across, up = np.meshgrid(np.linspace(-1.5, 2.5, 240), np.linspace(-1.0, 1.5, 150))
scores = bp.predict(model, np.column_stack([across.ravel(), up.ravel()])).reshape(across.shape)

figure = Figure(figsize=(6.4, 4.2), layout="constrained")
axes = figure.subplots()
axes.contourf(across, up, scores, levels=[-np.inf, 0, np.inf], colors=["#d6e6f5", "#fde3cc"])
axes.contour(across, up, scores, levels=[-1, 0, 1], colors="0.25", linestyles=[":", "-", ":"])
for label, colour, marker in [(-1, "tab:blue", "o"), (1, "tab:orange", "^")]:
    axes.scatter(*X[label == Y].T, color=colour, marker=marker, label=f"class {label}")
axes.set(title="The boundary (solid) and the margins (dotted)", xlabel="x₁", ylabel="x₂")
axes.legend()
figure.savefig("moons.png", dpi=120)
print("wrote moons.png")
