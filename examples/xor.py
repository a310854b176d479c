"""Learn XOR, the smallest problem that needs a hidden layer."""

import micrograd_bp as bp

X = [[0, 0], [0, 1], [1, 0], [1, 1]]
Y = [0, 1, 1, 0]

model = bp.MLP(2, [4, 1], activation="tanh", output="sigmoid", seed=0)
history = bp.train(model, X, Y, bp.SGD(model.parameters(), lr=2.0), epochs=2000)

print(f"loss: {history.loss[0]:.4f} at first, {history.loss[-1]:.4f} at the end")
for (a, b), output in zip(X, bp.predict(model, X), strict=True):
    print(f"{a} xor {b} = {output:.2f}")
