"""Backpropagation as it was first taught: single neurons, sigmoids, and an update after each example.

Each number in the network is a Value of its own. A sigmoid never reaches 0 or 1, so those targets would drive the
weights to infinity. The targets are 0.9 for the right species of iris, and 0.1 for the other two.
"""

import numpy as np
from common import Scorecard, command_line
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from nn.scalar import MLP

options = command_line(__doc__).parse_args()
RATE, EPOCHS = 0.5, 20 if options.quick else 200
rng = np.random.default_rng(options.seed)

flowers, species = load_iris(return_X_y=True)
train_x, test_x, train_y, test_y = train_test_split(
    flowers, species, test_size=50, stratify=species, random_state=options.seed
)
scaler = StandardScaler().fit(train_x)
train_x, test_x = scaler.transform(train_x), scaler.transform(test_x)
targets = np.where(np.eye(3)[train_y], 0.9, 0.1)

model = MLP(4, [4, 3], activation="sigmoid", output_activation="sigmoid", rng=rng)
parameters = model.parameters()
for epoch in range(1, EPOCHS + 1):
    total = 0.0
    for row in rng.permutation(len(train_x)):
        error = sum((target - output) ** 2 for target, output in zip(targets[row], model(train_x[row]))) / 2
        error.backward()
        for parameter in parameters:
            parameter.data -= RATE * parameter.grad
            parameter.grad = 0
        total += error.data
    if epoch == 1 or epoch % (EPOCHS // 5) == 0:
        print(f"epoch {epoch:3}: mean error {total / len(train_x):.4f}")

outputs = np.array([[output.data for output in model(flower)] for flower in test_x])
right = np.eye(3, dtype=bool)[test_y]
print(f"median outputs: {np.median(outputs[right]):.2f} for the species, {np.median(outputs[~right]):.2f} for the rest")

scorecard, peer = Scorecard(), LogisticRegression().fit(train_x, train_y).score(test_x, test_y)
reference = f"scikit-learn's logistic regression: {peer:.0%}"
scorecard.add(
    "test accuracy",
    np.mean(outputs.argmax(axis=1) == test_y),
    ".0%",
    reference,
    at_least=0.85 if options.quick else 0.9,
)
scorecard.finish()
