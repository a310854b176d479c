"""Train a network of Values on handwritten digits, prove its gradients, and draw a small graph."""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import micrograd_bp as bp

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X / 16, y, test_size=0.25, random_state=0)

model = bp.MLP(64, [32, 10], activation="tanh", init="xavier", seed=0)
optimizer = bp.SGD(model.parameters(), lr=0.2)
bp.train(
    model,
    X_train,
    y_train,
    optimizer,
    loss="cross_entropy",
    epochs=100,
    batch_size=32,
    seed=0,
    progress=True,
)
accuracy = (bp.predict(model, X_test).argmax(axis=1) == y_test).mean()
print(f"accuracy on {len(y_test)} held-out digits: {accuracy:.1%}\n")

print(bp.cross_check(model, X_test[:16], y_test[:16], loss="cross_entropy"))

x, w, b = bp.Value(2.0, label="x"), bp.Value(-0.5, label="w"), bp.Value(1.5, label="b")
out = (w * x + b).tanh()
out.label = "y"
out.backward()
bp.viz.draw_graph(out, "neuron.svg")
print("\nwrote neuron.svg")
